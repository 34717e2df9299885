"""Model-labelled stretches of a user's footage: short clips, with the staged method's tracks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from masklet.errors import MaskletError
from masklet.formats.loading import JSON_NAMES
from masklet.pipeline import Pipeline
from masklet.settings import BoxPrompt
from masklet.store import Store
from masklet.store.discovery import find_stores
from masklet.structures.tracks import Tracks
from masklet.structures.video_info import DEFAULT_FPS
from masklet.utils.files import short_digest
from masklet.utils.progress import Progress
from masklet.video import Video, find_videos, open_video, write_video

log = logging.getLogger(__name__)

LEAST_FRAMES = 40
_STRETCHES, _LENGTHS = 15, (8, 60)  # as many as it aims for, and the frames that one may have


@dataclass(frozen=True)
class Footage:
    """A video, and its tracks if it has some already."""

    video: Video
    num_frames: int
    tracks: Tracks | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    classes: Sequence[str] = ()
    """The settings and the vocabulary that its result records."""


def find_footage(inputs: Sequence[Path], fps: float | None) -> list[Footage]:
    """Among videos and results. A video that is given with its result serves as that result's footage."""
    stores = {path: find_stores(path).values() for path in inputs}
    others = [path for path in inputs if not stores[path]]
    for path in others:
        if path.suffix.lower() in (".json", ".xml") or any((path / name).exists() for name in JSON_NAMES):
            raise MaskletError(f"{path} holds annotations, which need no teacher: use masklet train")
    opened = (open_video(path, name, fps) for name, path in find_videos(others).items())
    videos, footage = {video.fingerprint: video for video in opened}, []
    for store in map(Store.open, chain.from_iterable(stores.values())):
        info = (tracks := store.tracks()).video
        given, settings = videos.pop(info.fingerprint, None), store.meta["settings"]
        source = given.path if given else info.source
        stretch = settings["fps"], settings["start"], settings["end"]
        video = open_video(source, info.name, *stretch) if source and source.exists() else None
        if not video or video.fingerprint != info.fingerprint:
            raise MaskletError(f"the video of {store.path} has moved or changed: give it as an input too")
        footage.append(Footage(video, info.num_frames, tracks, settings, store.meta["classes"]))
    return footage + [Footage(video, video.count()) for video in videos.values()]


def choose_stretches(lengths: Sequence[int], budget: int) -> list[list[range]]:
    """For each video, all of its frames in stretches, or else as many as the budget allows, evenly spread."""
    length = int(np.clip(min(sum(lengths), budget) // _STRETCHES, *_LENGTHS))
    every = [
        (video, range(start, min(start + length, frames)))
        for video, frames in enumerate(lengths)
        for start in range(0, frames - _LENGTHS[0] // 2 + 1, length)
    ]
    chosen, count = every, min(len(every), budget * len(every) // max(sum(len(s) for _, s in every), 1))
    while sum(len(stretch) for _, stretch in chosen) > budget:
        chosen = [every[(2 * part + 1) * len(every) // (2 * count)] for part in range(count)]
        count -= 1
    return [[stretch for owner, stretch in chosen if owner == video] for video in range(len(lengths))]


class PseudoLabeller:
    """Keeps its clips and results in a folder, under names that change with the footage and the settings."""

    def __init__(self, folder: Path, budget: int, teacher: Pipeline, progress: Progress) -> None:
        self._folder, self._budget, self._progress = folder, budget, progress
        self.teacher = teacher

    def label(self, footage: Sequence[Footage]) -> list[Tracks]:
        """Each stretch's tracks, whose video is a clip of just that stretch."""
        total = sum(each.num_frames for each in footage)
        if total < LEAST_FRAMES:
            raise MaskletError(
                f"{total} frames are too few to learn from: it takes {LEAST_FRAMES}, and hundreds are better"
            )
        if self.teacher.settings.boxes:
            footage = [self._followed(footage)]
        plan = list(
            zip(footage, choose_stretches([f.num_frames for f in footage], self._budget), strict=True)
        )
        new = sum(len(stretch) for each, own in plan if each.tracks is None for stretch in own)
        reused = sum(len(stretch) for _, own in plan for stretch in own) - new
        if new:
            self._announce(new, total)
        if reused and not self.teacher.settings.boxes:
            log.info("Taking the labels of %d of %d frames from existing results", reused, total)
        labelled, done = [], 0
        for each, stretches in plan:
            for stretch, clip in self._cut(each.video, stretches):
                if each.tracks is None:
                    labelled.append(self._run(clip, None, done, new))
                    done += len(stretch)
                else:
                    part = each.tracks.sample(stretch)
                    anew = replace(part.video, frame_names=None, frame_numbers=None, fingerprint=None)
                    labelled.append(part.with_video(replace(anew, name=clip.stem, source=clip)))
        return labelled

    def _announce(self, frames: int, total: int) -> None:
        message = "Labelling %d of %d frames, within a budget of %d (`label_frames`), into %s"
        log.info(message, frames, total, self._budget, self._folder)

    def _followed(self, footage: Sequence[Footage]) -> Footage:
        """Boxes can't be followed across a gap, so the budget goes on one stretch around them."""
        if len(footage) > 1 or footage[0].tracks is not None:
            raise MaskletError(
                "a box belongs to one video: run each with its `boxes`, and distill their results"
            )
        video, total, prompts = footage[0].video, footage[0].num_frames, self.teacher.settings.prompts
        first, last = min(prompts).frame, max(prompts).frame
        self._announce(frames := min(total, self._budget), total)
        clip = video.path
        if total > self._budget and last < total:
            if last - first >= self._budget:
                raise MaskletError(
                    f"the boxes lie {last - first} frames apart: raise `label_frames` above that"
                )
            start = int(np.clip((first + last + 1 - frames) // 2, 0, total - frames))
            clip = next(self._cut(video, [range(start, start + frames)]))[1]
            prompts = [prompt._replace(frame=prompt.frame - start) for prompt in prompts]
        assert clip is not None
        tracks = self._run(clip, prompts, 0, frames)
        return Footage(
            open_video(clip, video.name, self.teacher.settings.fps), tracks.video.num_frames, tracks
        )

    def _run(self, clip: Path, boxes: Sequence[BoxPrompt] | None, done: int, total: int) -> Tracks:
        def report(stage: str, frames: int, _: int | None) -> None:
            if stage != "drawing":
                self._progress("labelling" if stage == "tracking" else stage, done + frames, total)

        record = self.teacher.components.record(self.teacher.settings.for_video(boxes=boxes))
        name = f"{clip.stem}-{short_digest(open_video(clip).fingerprint, record)}"
        with quietly():
            return self.teacher.run(clip, self._folder, name=name, boxes=boxes, progress=report)

    def _cut(self, video: Video, stretches: Sequence[range]) -> Iterator[tuple[range, Path]]:
        """In one pass."""
        decoded_frames = video.frames(only=set(chain.from_iterable(stretches)))
        for stretch in stretches:
            mark = short_digest(video.fingerprint, stretch, self.teacher.settings.fps)
            clip = self._folder / "clips" / mark / f"{video.name}-{stretch.start:06d}.mp4"
            if not clip.exists():
                first = next(frame for frame in decoded_frames if frame.index == stretch.start)
                frames = chain([first], islice(decoded_frames, len(stretch) - 1))
                timed = ((frame.time - first.time, frame.image) for frame in frames)
                write_video(clip, timed, DEFAULT_FPS, "near_lossless", first.pixel_aspect)
            yield stretch, clip


@contextmanager
def quietly() -> Iterator[None]:
    """What a run says of one short clip, such as that it shows nobody, is noise here."""
    logger = logging.getLogger("masklet.pipeline")
    was = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(was)
