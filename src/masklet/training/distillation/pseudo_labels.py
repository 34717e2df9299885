"""From the teacher's tracks to what the student is taught, and what it is tested on."""

from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

from masklet.errors import MaskletError
from masklet.pipeline import Pipeline
from masklet.settings import Settings
from masklet.structures.tracks import Origin, Track, Tracks
from masklet.training.data.datasets import spared
from masklet.training.distillation.labelling import Footage

DOUBTFUL, _CONFIDENT = 0.25, 0.7  # a track's confidence
_RIVAL = 0.2  # the score for a wanted class from which a track with another label may be one
_SHAKY = 0.5  # the score under which a followed mask is doubted
_HOLD_OUT_EVERY = 5


def classes_sought(footage: Footage, teacher: Pipeline) -> Sequence[str]:
    if footage.tracks is None:
        return teacher.components.vocabulary(teacher.settings).classes
    return footage.settings["classes"] or footage.classes


def check_sought(
    footage: Sequence[Footage], sought: Sequence[Sequence[str]], names: Sequence[str], boxing: bool
) -> None:
    """Where nothing looked for a class, its objects would be learned as background.

    A class that no method sought anywhere is one that the user gave by hand, wherever it applies.
    """
    names = [name for name in names if any(name in own for own in sought)]
    boxed = {
        name for each, own in zip(footage, sought, strict=True) if each.settings.get("boxes") for name in own
    }
    for each, own in zip(footage, sought, strict=True):
        missed = [name for name in names or boxed if name not in own or name in boxed]
        if missed and not (boxing or each.settings.get("boxes")):
            raise MaskletError(
                f"nothing looks for the {missed[0]} in {each.video.name}, so it would be learned as "
                "background: leave that video out, or give a result of it that has the class"
            )


def _is_confident(track: Track) -> bool:
    return track.corrected or (track.confidence >= _CONFIDENT and track.num_frames >= 3)


def classes_found(stretches: Sequence[Tracks], wanted: Sequence[str], folder: Path) -> tuple[str, ...]:
    found = dict.fromkeys(track.label for tracks in stretches for track in tracks if _is_confident(track))
    if missing := [name for name in wanted if name not in found] or ([] if found else ["objects"]):
        others = f", only {', '.join(found)}" if found else ""
        raise MaskletError(
            f"found no {' and no '.join(missing)} to learn from{others}; "
            f"see {folder}, and use `boxes` for what the detector doesn't know"
        )
    return tuple(dict.fromkeys(wanted or found))


def lesson(tracks: Tracks, classes: Collection[str]) -> Tracks:
    """The confident tracks of the classes. Whatever else may be of them is a region to ignore."""
    sure = {track.id for track in tracks if track.label in classes and _is_confident(track)}
    possible = {
        track.id
        for track in tracks
        if track.label in classes or sum(track.scores.get(name, 0) for name in classes) >= _RIVAL
    }
    kept = tracks.select(possible).ignoring(
        lambda row: row.track not in sure or (row.origin == Origin.FOLLOWED and row.score < _SHAKY)
    )
    return kept.sample(range(tracks.video.num_frames)).with_video(tracks.video)


def reference(tracks: Tracks, classes: Collection[str]) -> Tracks:
    """What the teacher would give a user."""
    return tracks.select(
        [
            t.id
            for t in tracks
            if t.label in classes and (t.corrected or t.confidence >= Settings.min_confidence)
        ]
    )


def held_out(lessons: Sequence[Tracks]) -> list[int]:
    """Every fifth stretch with objects and every fifth without, but none that has the last of a class."""
    shown, empty = ([n for n, tracks in enumerate(lessons) if bool(tracks) == some] for some in (True, False))
    labels = [{track.label for track in tracks} for tracks in lessons]
    usual = shown[min(_HOLD_OUT_EVERY // 2, len(shown) - 1) :: _HOLD_OUT_EVERY]
    held = list(spared(labels, usual)) or list(islice(spared(labels, shown), 1))
    if not held:
        raise MaskletError("the objects show too briefly to learn from and to test on: give more footage")
    return held + empty[_HOLD_OUT_EVERY // 2 :: _HOLD_OUT_EVERY]
