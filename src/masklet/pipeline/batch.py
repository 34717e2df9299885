"""Tracking many videos, of which a bad one stops no other."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from masklet.errors import MaskletError, describe_error, file_errors_explained
from masklet.formats.loading import load
from masklet.pipeline import ray_cluster
from masklet.pipeline.pipeline import Pipeline
from masklet.results import result_folder
from masklet.settings import COMPONENTS, Settings
from masklet.structures.tracks import Tracks
from masklet.utils.files import PathLike
from masklet.utils.outputs import OVERLAY, OutputGuard
from masklet.utils.progress import Progress
from masklet.video import find_videos


@dataclass(frozen=True)
class Outcome:
    """What became of one video of many."""

    source: Path
    folder: Path
    """The folder of its result."""
    error: str | None = None
    """Why it failed, in one line."""
    skipped: bool = False
    """Whether it was finished already."""

    @property
    def tracks(self) -> Tracks:
        """Its result, read from the folder."""
        return load(self.folder)


@file_errors_explained()
def run_all(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    ray: str | None = None,
    overlay: bool = True,
    overwrite: bool = False,
    device: str = "auto",
    **settings: Any,
) -> list[Outcome]:
    """Track many videos with one pipeline, and go on past any that fails.

    Args:
        inputs: Video files, folders of frames, and folders of either.
        output: Each video gets a folder of its name in this one.
        ray: The address of a Ray cluster to spread the videos over.
        overlay: As for `Pipeline.run`.
        overwrite: As for `Pipeline.run`.
        device: As for `Pipeline`.
        **settings: Any fields of `Settings`.

    Returns:
        An outcome for each video, in order of folder.
    """
    batch = Batch(Path(output), Settings(**settings), device, overlay, overwrite)
    videos = batch.find_videos(
        [inputs] if isinstance(inputs, str | os.PathLike) else inputs, load=ray is None
    )
    outcomes = batch.track_on_ray(videos, ray) if ray else (batch.track(*video) for video in videos.items())
    return sorted(outcomes, key=lambda outcome: outcome.folder)


@dataclass(frozen=True)
class Batch:
    """What is to be done to each video. Its networks are loaded once, when the first video needs them."""

    output: Path
    settings: Settings
    device: str
    overlay: bool
    overwrite: bool
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.settings, device=self.device)

    def find_videos(self, inputs: Iterable[PathLike], load: bool) -> dict[str, Path]:
        """Return the videos by name. With `load`, a fault in the settings is raised now, and not for each."""
        videos = find_videos(map(Path, inputs))
        if len(videos) > 1 and self.settings.boxes:
            raise MaskletError(f"a box belongs to one video, but there are {len(videos)}: run each by itself")
        if len(videos) > 1 and self.settings.detections:
            raise MaskletError(
                f"`detections` are of one video, but there are {len(videos)}: run each by itself"
            )
        guard = OutputGuard("run", videos.values(), overwrite=True)
        for name in videos:  # one video may be the overlay in another's result
            guard.check_replaceable(self.output / name / OVERLAY, own=True)
        if len(videos) > 1 and load:
            self.pipeline.load()
        return videos

    def track(self, name: str, source: Path, progress: Progress | None = None) -> Outcome:
        """Track one video in this process. A failure becomes the outcome's error."""
        folder = self.output / name
        try:
            skipped = not self.overwrite and result_folder.is_finished(folder)
            options: dict[str, Any] = {"overlay": self.overlay, "overwrite": self.overwrite}
            self.pipeline.run(source, self.output, name=name, progress=progress, **options)
        except Exception as error:  # even a fault of ours that one file brings out
            return Outcome(source, folder, describe_error(error))
        return Outcome(source, folder, skipped=skipped)

    def track_on_ray(self, videos: Mapping[str, Path], address: str) -> Iterator[Outcome]:
        """Track the videos on a Ray cluster, and yield their outcomes as they end."""
        work = partial(_track_on_worker, self._with_absolute_paths())
        arguments = {name: path.absolute() for name, path in videos.items()}
        for name, result in ray_cluster.map_on_workers(work, arguments, address, self.device):
            source, folder = videos[name], self.output / name
            if isinstance(result, MaskletError):
                yield Outcome(source, folder, str(result))
            else:
                yield replace(result, source=source, folder=folder)

    def _with_absolute_paths(self) -> "Batch":
        """Return the batch for a worker, which has another working folder."""
        given = {role: getattr(self.settings, role) for role in COMPONENTS}
        folders: dict[str, Any] = {
            role: str(Path(name).absolute())
            for role, name in given.items()
            if isinstance(name, str | os.PathLike) and Path(name).is_dir()
        }
        if self.settings.detections:
            folders["detections"] = Path(self.settings.detections).absolute()
        return replace(self, output=self.output.absolute(), settings=replace(self.settings, **folders))


_batches_on_this_worker: dict[str, Batch] = {}
"""By id, so that a worker keeps its networks from one task to the next."""


def _track_on_worker(batch: Batch, name: str, source: Path) -> Outcome:
    return _batches_on_this_worker.setdefault(batch.id, batch).track(name, source)
