"""What every training command does around its task: check, resume or begin, run the loop, write the model."""

import json
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from masklet.errors import MaskletError
from masklet.training.data.frame_cache import FrameCache
from masklet.training.engine.trainer import Task, Trainer, start_processes
from masklet.training.engine.workspace import Workspace
from masklet.utils.files import PathLike
from masklet.utils.progress import Progress

log = logging.getLogger(__name__)

Paths = PathLike | Sequence[PathLike]


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def check_positive(**options: Sequence[float | None]) -> None:
    for name, values in options.items():
        if wrong := [value for value in values if value is not None and not 0 < value < math.inf]:
            raise MaskletError(f"`{name}` must be above 0, not {wrong[0]}")


def check_data(paths: Sequence[Path], weights: Sequence[float] | None = None) -> None:
    if not paths:
        raise MaskletError("there is no data to train on")
    check_positive(weights=weights or [])
    if weights and len(weights) != len(paths):
        raise MaskletError(f"there are {len(weights)} weights for {len(paths)} data sets")


class Job:
    """One model in the making. Each process that a launcher started has one, and the main one writes."""

    def __init__(
        self,
        output: PathLike,
        checkpoints: Sequence[PathLike],
        minutes: float | None,
        steps: int | None,
        seed: int,
        device: str,
        overwrite: bool,
        progress: Progress | None,
    ) -> None:
        """`checkpoints` are the networks that the command reads, by hub name or folder."""
        if minutes is not None and steps is not None:
            raise MaskletError("give `minutes` or `steps`, not both")
        check_positive(minutes=[minutes], steps=[steps])
        if not 0 <= seed < 2**31:
            raise MaskletError(f"`seed` must be from 0 to {2**31 - 1}, not {seed}")
        self.accelerator, self.workspace = start_processes(device), Workspace(Path(output))
        self.workspace.check_replaceable(map(Path, checkpoints))
        self.is_main, self.seed = self.accelerator.is_main_process, seed
        self.report: Progress = progress if progress and self.is_main else lambda *_: None
        self._overwrite = overwrite
        self._request: dict[str, Any] = {"minutes": minutes, "steps": steps, "seed": seed}

    def ask(self, **request: Any) -> bool:
        """Add to what decides the model, and say whether it exists. Another model there is refused."""
        self._request |= json.loads(json.dumps(request))
        return not self._overwrite and self.workspace.finished(self._request)

    def begin(self, frame_caches: Sequence[FrameCache]) -> None:
        """Write the frames to learn from."""
        done, total = 0, sum(frame_cache.num_frames for frame_cache in frame_caches)

        def advance(frames: int) -> None:
            nonlocal done
            self.report("reading", done := done + frames, total)

        self.accelerator.wait_for_everyone()
        if self.is_main:
            self.workspace.begin(self._request)
            for frame_cache in frame_caches:
                frame_cache.write(advance)
        self.accelerator.wait_for_everyone()

    def run(self, task: Task, what: str, minutes: float, steps: int | None = None) -> dict[str, Any]:
        """For these steps or else minutes, unless the user gave either. Returns the model's history."""
        loop, workspace, asked = Trainer(task, self.accelerator), self.workspace, self._request
        total = workspace.steps or asked["steps"] or (None if asked["minutes"] else steps)
        total = total or loop.steps_in(60 * (asked["minutes"] or minutes))
        if self.is_main:
            workspace.plan(asked, total)
            place = self.accelerator.device
            log.info("Training %d steps of %s on %s; curves are in %s", total, what, place, workspace.logs)
        figures = loop.run(
            total, workspace.snapshot, workspace.logs, lambda n: self.report("training", n, total)
        )
        return {"request": asked, "steps": total, "figures": figures}

    def finish(self, write: Callable[[Path], None]) -> None:
        """`write` puts the model's files into an empty folder."""
        if self.is_main:
            self.workspace.finish(write)
        self.accelerator.wait_for_everyone()

    @property
    def history(self) -> Mapping[str, Any]:
        return self.workspace.history()
