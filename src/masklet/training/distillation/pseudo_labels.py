"""Turning the teacher's tracks into the student's training targets and its validation references."""

from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

from masklet.errors import MaskletError
from masklet.pipeline import Pipeline
from masklet.settings import Settings
from masklet.structures.tracks import Origin, Track, Tracks
from masklet.training.data.datasets import can_hold_out
from masklet.training.distillation.labelling import Footage

MIN_TEACHER_CONFIDENCE = 0.25  # weaker tracks are dropped, and so count as background
_MIN_TARGET_CONFIDENCE = 0.6  # weaker tracks are ignore regions
_MIN_TARGET_FRAMES = 3
_MIN_AMBIGUOUS_SCORE = 0.2  # for the wanted classes, from which a track with another label is ignored
_MIN_FOLLOWED_SCORE = 0.5  # a followed mask with a lower score is ignored
_HOLD_OUT_EVERY = 5


def searched_classes(footage: Footage, teacher: Pipeline) -> Sequence[str]:
    """Return the classes that the teacher will look for in a video, or that its result looked for."""
    if footage.tracks is None:
        return teacher.components.vocabulary(teacher.settings).classes
    return footage.settings["classes"] or footage.classes


def check_classes_searched(
    footage: Sequence[Footage], sought: Sequence[Sequence[str]], names: Sequence[str], has_boxes: bool
) -> None:
    """Raise `MaskletError` if one of `names` was not looked for in some video.

    Its objects would be learned as background. `sought` has each video's `searched_classes`. A class that
    was sought nowhere is one that the user gave by hand, wherever it applies.
    """
    names = [name for name in names if any(name in classes for classes in sought)]
    boxed = {
        name
        for each, classes in zip(footage, sought, strict=True)
        if each.settings.get("boxes")
        for name in classes
    }
    for each, classes in zip(footage, sought, strict=True):
        missed = [name for name in names or boxed if name not in classes or name in boxed]
        if missed and not (has_boxes or each.settings.get("boxes")):
            raise MaskletError(
                f"nothing looks for the {missed[0]} in {each.video.name}, so it would be learned as "
                "background: leave that video out, or give a result of it that has the class"
            )


def _is_confident(track: Track) -> bool:
    return track.corrected or (
        track.confidence >= _MIN_TARGET_CONFIDENCE and track.num_frames >= _MIN_TARGET_FRAMES
    )


def classes_found(clips: Sequence[Tracks], wanted: Sequence[str], folder: Path) -> tuple[str, ...]:
    """Return the student's classes: those wanted, or else all. Each must have a confident track."""
    found = dict.fromkeys(track.label for tracks in clips for track in tracks if _is_confident(track))
    missing = [name for name in wanted if name not in found]
    if not wanted and not found:
        missing = ["objects"]
    if missing:
        others = f", only {', '.join(found)}" if found else ""
        raise MaskletError(
            f"found no {' and no '.join(missing)} to learn from{others}; "
            f"see {folder}, and use `boxes` for what the detector doesn't know"
        )
    return tuple(dict.fromkeys(wanted or found))


def training_targets(tracks: Tracks, classes: Collection[str]) -> Tracks:
    """Return a clip's training targets: the confident tracks of the classes.

    Any other mask that may be of one of the classes becomes an ignore region.
    """
    confident = {track.id for track in tracks if track.label in classes and _is_confident(track)}
    possible = {
        track.id
        for track in tracks
        if track.label in classes
        or sum(track.scores.get(name, 0) for name in classes) >= _MIN_AMBIGUOUS_SCORE
    }
    kept = tracks.select(possible).ignoring(
        lambda row: (
            row.track not in confident or (row.origin == Origin.FOLLOWED and row.score < _MIN_FOLLOWED_SCORE)
        )
    )
    return kept.sample(range(tracks.video.num_frames)).with_video(tracks.video)


def reference(tracks: Tracks, classes: Collection[str]) -> Tracks:
    """Return the tracks of the classes that the teacher would give a user, to measure agreement with."""
    return tracks.select(
        [
            t.id
            for t in tracks
            if t.label in classes and (t.corrected or t.confidence >= Settings.min_confidence)
        ]
    )


def held_out(targets: Sequence[Tracks]) -> list[int]:
    """Return the indices of the validation clips: every fifth with objects, and every fifth without.

    The last training clip of a class is never among them.
    """
    occupied = [index for index, tracks in enumerate(targets) if tracks]
    empty = [index for index, tracks in enumerate(targets) if not tracks]
    labels = [{track.label for track in tracks} for tracks in targets]
    candidates = occupied[min(_HOLD_OUT_EVERY // 2, len(occupied) - 1) :: _HOLD_OUT_EVERY]
    held = list(can_hold_out(labels, candidates)) or list(islice(can_hold_out(labels, occupied), 1))
    if not held:
        raise MaskletError("the objects show too briefly to learn from and to test on: give more footage")
    return held + empty[_HOLD_OUT_EVERY // 2 :: _HOLD_OUT_EVERY]
