"""The steps that every training command shares: check, resume or begin, train, and write the model."""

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
    """Raise `MaskletError` unless every value of each option is None, or finite and above 0."""
    for name, values in options.items():
        if wrong := [value for value in values if value is not None and not 0 < value < math.inf]:
            raise MaskletError(f"`{name}` must be above 0, not {wrong[0]}")


def check_data(paths: Sequence[Path], weights: Sequence[float] | None = None) -> None:
    """Raise `MaskletError` if there are no datasets, or the sampling weights don't fit them."""
    if not paths:
        raise MaskletError("there is no data to train on")
    check_positive(weights=weights or [])
    if weights and len(weights) != len(paths):
        raise MaskletError(f"there are {len(weights)} weights for {len(paths)} data sets")


class Job:
    """The training of one model. Each process of a launcher has a job, and only the main one writes."""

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
        """Check the options. `checkpoints` are the hub names or folders that must not be overwritten."""
        if minutes is not None and steps is not None:
            raise MaskletError("give `minutes` or `steps`, not both")
        check_positive(minutes=[minutes], steps=[steps])
        if not 0 <= seed < 2**31:
            raise MaskletError(f"`seed` must be from 0 to {2**31 - 1}, not {seed}")
        self.accelerator = start_processes(device)
        self.workspace = Workspace(Path(output))
        self.workspace.check_replaceable(map(Path, checkpoints))
        self.is_main = self.accelerator.is_main_process
        self.seed = seed
        self.report: Progress = progress if progress and self.is_main else lambda *_: None
        self._overwrite = overwrite
        self._request: dict[str, Any] = {"minutes": minutes, "steps": steps, "seed": seed}

    def check_request(self, **request: Any) -> bool:
        """Add settings to the request, and return whether the output already holds its finished model.

        Unless overwriting, raise `MaskletError` if it holds a model or a snapshot with other settings.
        """
        self._request |= json.loads(json.dumps(request))
        return not self._overwrite and self.workspace.is_finished(self._request)

    def begin(self, frame_caches: Sequence[FrameCache]) -> None:
        """Prepare the output folder, and write the frame caches."""
        done, total = 0, sum(frame_cache.num_frames for frame_cache in frame_caches)

        def advance(frames: int) -> None:
            nonlocal done
            done += frames
            self.report("reading", done, total)

        self.accelerator.wait_for_everyone()
        if self.is_main:
            self.workspace.begin(self._request)
            for frame_cache in frame_caches:
                frame_cache.write(advance)
        self.accelerator.wait_for_everyone()

    def run(
        self, task: Task, description: str, default_minutes: float, default_steps: int | None = None
    ) -> dict[str, Any]:
        """Train, and return the history that the model's config stores.

        The defaults apply if the user gave neither steps nor minutes, and then the steps take precedence.
        """
        trainer = Trainer(task, self.accelerator)
        workspace = self.workspace
        steps = workspace.steps or self._request["steps"]
        if not steps and not self._request["minutes"]:
            steps = default_steps
        total = steps or trainer.steps_in(60 * (self._request["minutes"] or default_minutes))
        if self.is_main:
            workspace.write_plan(self._request, total)
            message = "Training %d steps of %s on %s; curves are in %s"
            log.info(message, total, description, self.accelerator.device, workspace.logs)
        metrics = trainer.run(
            total, workspace.snapshot, workspace.logs, lambda step: self.report("training", step, total)
        )
        return {"request": self._request, "steps": total, "figures": metrics}

    def finish(self, write: Callable[[Path], None]) -> None:
        """Save the model. `write` must put its files into the empty folder that it is given."""
        if self.is_main:
            self.workspace.finish(write)
        self.accelerator.wait_for_everyone()

    @property
    def history(self) -> Mapping[str, Any]:
        return self.workspace.history()
