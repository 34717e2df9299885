"""`run_all`: many videos, of which a bad one stops no other."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Unpack

from masklet.errors import MaskletError, describe, file_errors_explained
from masklet.formats.loading import load
from masklet.pipeline.pipeline import Pipeline
from masklet.results import result_folder
from masklet.settings import Options, Settings
from masklet.structures.tracks import Tracks
from masklet.utils.files import PathLike
from masklet.utils.outputs import OVERLAY, OutputGuard
from masklet.utils.progress import Progress
from masklet.video import find_videos


@dataclass(frozen=True)
class Outcome:
    """What became of one video."""

    source: Path
    folder: Path
    error: str | None = None
    skipped: bool = False
    """It was finished already."""

    @property
    def tracks(self) -> Tracks:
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
    **settings: Unpack[Options],
) -> list[Outcome]:
    """Track video files, folders of frames and folders of either, here or on the Ray cluster at `ray`."""
    batch = Batch(Path(output), overlay, overwrite, device, settings)
    videos = batch.find([inputs] if isinstance(inputs, str | os.PathLike) else inputs, here=ray is None)
    outcomes = batch.spread(videos, ray) if ray else (batch.attempt(*video) for video in videos.items())
    return sorted(outcomes, key=lambda outcome: outcome.folder)


@dataclass(frozen=True)
class Batch:
    """What is to be done to each video. Its networks are loaded once, when the first one needs them."""

    output: Path
    overlay: bool
    overwrite: bool
    device: str
    settings: Options

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline(device=self.device, **self.settings)

    def find(self, inputs: Iterable[PathLike], here: bool) -> dict[str, Path]:
        """A fault in the settings is reported now, and not for each video."""
        boxes, videos = Settings(**self.settings).boxes, find_videos(map(Path, inputs))
        if len(videos) > 1 and boxes:
            raise MaskletError(f"a box belongs to one video, but there are {len(videos)}: run each by itself")
        guard = OutputGuard("run", videos.values(), overwrite=True)
        for name in videos:  # one video may be the overlay in another's result
            guard.check_replaceable(self.output / name / OVERLAY, own=True)
        if len(videos) > 1 and here:
            self.pipeline.load()
        return videos

    def attempt(self, name: str, source: Path, progress: Progress | None = None) -> Outcome:
        folder = self.output / name
        try:
            skipped = not self.overwrite and result_folder.is_finished(folder)
            self.pipeline.run(
                source,
                self.output,
                name=name,
                overlay=self.overlay,
                overwrite=self.overwrite,
                progress=progress,
            )
        except Exception as error:  # even a fault of ours that one file brings out
            return Outcome(source, folder, describe(error))
        return Outcome(source, folder, skipped=skipped)

    def spread(self, videos: dict[str, Path], address: str) -> Iterator[Outcome]:
        """In the order in which they end."""
        from masklet.pipeline import ray_cluster

        return ray_cluster.spread(self, videos, address)
