"""Pseudo-labelling: cutting a user's footage into short clips, and running the teacher on each."""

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
from masklet.settings import BoxPrompt, Mode
from masklet.store import Store
from masklet.store.discovery import find_stores
from masklet.structures.tracks import Tracks
from masklet.structures.video_info import DEFAULT_FPS
from masklet.utils.files import short_digest
from masklet.utils.progress import Progress
from masklet.video import Video, find_videos, open_video, write_video

log = logging.getLogger(__name__)

MIN_FRAMES = 40
_TARGET_NUM_CLIPS = 15
_MIN_CLIP_FRAMES = 8
_MAX_CLIP_FRAMES = 60


@dataclass(frozen=True)
class Footage:
    """A video, and its tracks if it has some already."""

    video: Video
    num_frames: int
    tracks: Tracks | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The settings that its result records."""
    classes: Sequence[str] = ()
    """The vocabulary that its result records."""


def find_footage(inputs: Sequence[Path], fps: float | None) -> list[Footage]:
    """Open videos and results. A video that is given with its result serves as that result's footage."""
    stores = {path: find_stores(path).values() for path in inputs}
    others = [path for path in inputs if not stores[path]]
    for path in others:
        if path.suffix.lower() in (".json", ".xml") or any((path / name).exists() for name in JSON_NAMES):
            raise MaskletError(f"{path} holds annotations, which need no teacher: use masklet train")
    opened = (open_video(path, name, fps) for name, path in find_videos(others).items())
    videos = {video.fingerprint: video for video in opened}
    footage = []
    for store in map(Store.open, chain.from_iterable(stores.values())):
        tracks = store.tracks()
        info = tracks.video
        settings = store.meta["settings"]
        given = videos.pop(info.fingerprint, None)
        source = given.path if given else info.source
        video = None
        if source and source.exists():
            video = open_video(source, info.name, settings["fps"], settings["start"], settings["end"])
        if not video or video.fingerprint != info.fingerprint:
            raise MaskletError(f"the video of {store.path} has moved or changed: give it as an input too")
        footage.append(Footage(video, info.num_frames, tracks, settings, store.meta["classes"]))
    return footage + [Footage(video, video.count()) for video in videos.values()]


def choose_clips(lengths: Sequence[int], budget: int) -> list[list[range]]:
    """Return the frames of the clips to label in each video, given the videos' lengths.

    The clips cover all frames if the budget of frames allows. Otherwise they are spread evenly.
    """
    length = int(np.clip(min(sum(lengths), budget) // _TARGET_NUM_CLIPS, _MIN_CLIP_FRAMES, _MAX_CLIP_FRAMES))
    candidates = [
        (video, range(start, min(start + length, frames)))
        for video, frames in enumerate(lengths)
        for start in range(0, frames - _MIN_CLIP_FRAMES // 2 + 1, length)
    ]
    total = sum(len(span) for _, span in candidates)
    count = min(len(candidates), budget * len(candidates) // max(total, 1))
    chosen = candidates
    while sum(len(span) for _, span in chosen) > budget:
        chosen = [candidates[(2 * part + 1) * len(candidates) // (2 * count)] for part in range(count)]
        count -= 1
    return [[span for owner, span in chosen if owner == video] for video in range(len(lengths))]


class PseudoLabeller:
    """Labels up to `budget` frames with the teacher.

    The clips and their results are kept in `folder` and reused, under names that change with the footage and
    the settings.
    """

    def __init__(self, folder: Path, budget: int, teacher: Pipeline, progress: Progress) -> None:
        self._folder = folder
        self._budget = budget
        self._progress = progress
        self.teacher = teacher

    def label(self, footage: Sequence[Footage]) -> list[Tracks]:
        """Cut the footage into clips, and return the tracks of each, with the clip as their video."""
        total = sum(each.num_frames for each in footage)
        if total < MIN_FRAMES:
            raise MaskletError(
                f"{total} frames are too few to learn from: it takes {MIN_FRAMES}, and hundreds are better"
            )
        if self.teacher.settings.boxes:
            footage = [self._follow_boxes(footage)]
        elif self.teacher.settings.mode is Mode.MOTION:
            footage = [each if each.tracks is not None else self._track_whole(each) for each in footage]
        spans_by_video = choose_clips([each.num_frames for each in footage], self._budget)
        plan = list(zip(footage, spans_by_video, strict=True))
        new = sum(len(span) for each, spans in plan if each.tracks is None for span in spans)
        reused = sum(len(span) for _, spans in plan for span in spans) - new
        if new:
            self._announce(new, total)
        if reused and self.teacher.settings.mode not in (Mode.BOXES, Mode.MOTION):
            log.info("Taking the labels of %d of %d frames from existing results", reused, total)
        labelled, done = [], 0
        for each, spans in plan:
            for span, clip in self._write_clips(each.video, spans):
                if each.tracks is None:
                    labelled.append(self._run_teacher(clip, None, done, new))
                    done += len(span)
                else:
                    part = each.tracks.sample(span)
                    info = replace(part.video, frame_names=None, frame_numbers=None, fingerprint=None)
                    labelled.append(part.with_video(replace(info, name=clip.stem, source=clip)))
        return labelled

    def _announce(self, frames: int, total: int) -> None:
        message = "Labelling %d of %d frames, within a budget of %d (`label_frames`), into %s"
        log.info(message, frames, total, self._budget, self._folder)

    def _track_whole(self, footage: Footage) -> Footage:
        """Track what moves in a whole video, since an animal that sits through a clip would be missed."""
        assert footage.video.path
        return replace(footage, tracks=self._run_teacher(footage.video.path, None, 0, footage.num_frames))

    def _follow_boxes(self, footage: Sequence[Footage]) -> Footage:
        """Follow the teacher's boxes. That can't cross a gap, so the budget goes on one clip around them."""
        if len(footage) > 1 or footage[0].tracks is not None:
            raise MaskletError(
                "a box belongs to one video: run each with its `boxes`, and distill their results"
            )
        video, total = footage[0].video, footage[0].num_frames
        prompts = self.teacher.settings.prompts
        first, last = min(prompts).frame, max(prompts).frame
        frames = min(total, self._budget)
        self._announce(frames, total)
        clip = video.path
        if total > self._budget and last < total:
            if last - first >= self._budget:
                raise MaskletError(
                    f"the boxes lie {last - first} frames apart: raise `label_frames` above that"
                )
            start = int(np.clip((first + last + 1 - frames) // 2, 0, total - frames))
            _, clip = next(self._write_clips(video, [range(start, start + frames)]))
            prompts = [prompt._replace(frame=prompt.frame - start) for prompt in prompts]
        assert clip is not None
        tracks = self._run_teacher(clip, prompts, 0, frames)
        return Footage(
            open_video(clip, video.name, self.teacher.settings.fps), tracks.video.num_frames, tracks
        )

    def _run_teacher(self, clip: Path, boxes: Sequence[BoxPrompt] | None, done: int, total: int) -> Tracks:
        """Label a clip, or reuse its result. `done` and `total` are frames, for the progress report."""

        def report(stage: str, frames: int, _: int | None) -> None:
            if stage != "drawing":
                self._progress("labelling" if stage == "tracking" else stage, done + frames, total)

        record = self.teacher.components.record(self.teacher.settings.for_video(boxes=boxes))
        name = f"{clip.stem}-{short_digest(open_video(clip).fingerprint, record)}"
        with silence_pipeline_log():
            return self.teacher.run(clip, self._folder, name=name, boxes=boxes, progress=report)

    def _write_clips(self, video: Video, spans: Sequence[range]) -> Iterator[tuple[range, Path]]:
        """Yield each span with the path of its clip. Missing clips are written, in one decoding pass."""
        decoded_frames = video.frames(only=set(chain.from_iterable(spans)))
        for span in spans:
            digest = short_digest(video.fingerprint, span, self.teacher.settings.fps)
            clip = self._folder / "clips" / digest / f"{video.name}-{span.start:06d}.mp4"
            if not clip.exists():
                first = next(frame for frame in decoded_frames if frame.index == span.start)
                frames = chain([first], islice(decoded_frames, len(span) - 1))
                timed = ((frame.time - first.time, frame.image) for frame in frames)
                write_video(clip, timed, DEFAULT_FPS, "near_lossless", first.pixel_aspect)
            yield span, clip


@contextmanager
def silence_pipeline_log() -> Iterator[None]:
    """Hide the pipeline's messages about each short clip, such as that it shows no objects."""
    logger = logging.getLogger("masklet.pipeline")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
