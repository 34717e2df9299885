"""Annotated footage to learn from: reading it, finding its pictures, and agreeing on its classes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np

from masklet.errors import MaskletError
from masklet.evaluation.pairing import fit_to_video
from masklet.formats import openimages
from masklet.formats.loading import NoAnnotationsError, load_all
from masklet.structures.builder import default_timestamps
from masklet.structures.tracks import NO_CLASS, Tracks
from masklet.utils.listing import visible_entries
from masklet.video import open_video
from masklet.video.discovery import VIDEO_SUFFIXES
from masklet.video.folders import list_files
from masklet.vocabulary import VOCABULARIES, find_class, match_classes, parse_class_names

UNKNOWN = -1
"""The class of an object from a format that has none."""

Item = TypeVar("Item")
_FIFTH = 5
_IMAGE_FOLDERS = ("JPEGImages", "videos", "images", "image_02", "training/image_02")


@dataclass(frozen=True)
class DataSet:
    path: Path
    videos: list[Tracks]
    sparse: bool = False
    """Only some of its objects are labelled, so that it says nothing of the rest of a picture."""

    @classmethod
    def read(cls, path: Path, footage: Sequence[Path] = (), boxes: bool = False) -> "DataSet":
        """Each video's pictures are where its annotations say, or else in `footage` or close to them.

        With `boxes`, an object that has only a box gets a mask that fills it.
        """
        if path.is_file() and cls(path, []).is_open_images:
            if not boxes:
                raise MaskletError(f"{path} is taken for Open Images, which has boxes but no masks")
            return cls(path, openimages.read(path, footage))
        try:
            annotated = load_all(path, boxes=boxes)
        except NoAnnotationsError as error:
            if len(error.candidates) != 1:
                raise
            return cls.read(error.candidates[0], footage, boxes)
        places, listing, videos = [*footage, *_places_near(path.absolute())], cache(_footage_in), []
        for name, tracks in annotated.items():
            source = tracks.video.source
            if len(tracks) and not (source and source.exists()):
                keys = name, (source or Path(name)).stem  # a video that has moved, or a CVAT task's file
                found = filter(None, (listing(place).get(key) for place in places for key in keys))
                source = next((each for each in found if not _are_masks(each, path)), None)
                if source is None:
                    advice = "give their folder with `footage`"
                    raise MaskletError(f"{path}: cannot find the pictures of {name}; {advice}")
                tracks = _with_source(tracks, source)
            if len(tracks):
                videos.append(tracks)
        if not videos:
            raise MaskletError(f"{path} has no annotated objects")
        return cls(path, videos)

    @property
    def is_open_images(self) -> bool:
        return self.path.suffix.lower() == ".csv"

    @property
    def listed(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(dict.fromkeys(t.classes for t in self.videos))))

    @property
    def labels(self) -> list[str]:
        """The classes that it has objects of."""
        used = {track.label for tracks in self.videos for track in tracks if not track.crowd}
        return [] if (listed := self.listed) == [NO_CLASS] else [label for label in listed if label in used]

    def class_indices(self, classes: Sequence[str]) -> dict[str, int]:
        """By label. Objects of any other label count as background."""
        if self.listed == [NO_CLASS]:
            return {NO_CLASS: UNKNOWN}
        return {label: classes.index(name) for label, name in match_classes(self.listed, classes).items()}

    def relabelled(self, rename: Callable[[str], str | None]) -> "DataSet":
        """The objects of a class that is renamed to None become regions to ignore."""
        names = {label: rename(label) for label in self.listed}
        if all(old == new for old, new in names.items()):
            return self
        classes = tuple(dict.fromkeys(filter(None, names.values())))

        def changed(tracks: Tracks) -> Tracks:
            known = tracks.ignoring(lambda row: not names[tracks[row.track or 0].label])
            return known.with_tracks(
                classes, [replace(t, label=new) for t in tracks if (new := names[t.label])]
            )

        return replace(self, videos=list(map(changed, self.videos)))

    def split(self, precious: Collection[str] = (), least: int = 1) -> tuple["DataSet", "DataSet"]:
        """What to learn from, and a fifth to test on: every fifth video or picture, or else each video's end.

        The last video with one of the `precious` classes is never given up, nor are fewer than `least`.
        """
        rare = match_classes(self.labels, list(precious))
        labels = [{track.label for track in tracks} & rare.keys() for tracks in self.videos]
        held = set(spared(labels, range(_FIFTH - 1, len(self.videos), _FIFTH)))
        held = held if len(held) >= least else set()
        learned = [tracks for number, tracks in enumerate(self.videos) if number not in held]
        tested = [self.videos[number] for number in sorted(held)]
        for number, tracks in enumerate([] if held else self.videos):
            if spare := (length := tracks.video.num_frames) // _FIFTH:
                learned[number] = tracks.sample(range(length - spare))
                tested.append(tracks.sample(range(length - spare, length)))
        return replace(self, videos=learned), replace(self, videos=tested)


def spared(labels: Sequence[Collection[str]], numbers: Iterable[int]) -> Iterator[int]:
    """Of these videos, given each one's labels, those that can go without taking the last of a class."""
    left = Counter(chain.from_iterable(labels))
    for number in numbers:
        if all(left[label] > 1 for label in labels[number]):
            left.subtract(labels[number])
            yield number


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, most, dtype=int))]


def choose_classes(sets: Sequence[DataSet], wanted: str | Sequence[str] | None) -> tuple[str, ...]:
    """All that the sets have, with synonyms across sets as one; or those of a vocabulary, or of a list."""
    classes: list[str] = []
    for labels in (data.labels for data in sets):
        known = match_classes(labels, classes)
        classes += [label for label in labels if label not in known]
    names = parse_class_names(wanted)
    if len(names) == 1 and names[0] in VOCABULARIES:
        return VOCABULARIES[names[0]]
    if not classes and len(names) > 1:
        raise MaskletError(
            "the annotations have no classes, so `classes` can give only one name for all objects"
        )
    if not classes:
        return (names[0].strip() if names else NO_CLASS,)
    chosen = tuple(dict.fromkeys([find_class(name, classes) for name in names] or classes))
    if twice := [name for name in chosen if classes.count(name) > 1]:  # COCO's mouse, and YouTube-VIS's
        raise MaskletError(f"{twice[0]} means two things in these sets; choose the classes with `classes`")
    return chosen


def _places_near(path: Path) -> Iterator[Path]:
    """Where the benchmarks and our own exports keep pictures, as JPEGImages/480p is to Annotations/480p."""
    for top in (path, *path.parents[:3]):
        for name in _IMAGE_FOLDERS:
            yield from (top / name / below for below in (path.name, path.parent.name, ""))
    yield path.parent


def _footage_in(folder: Path) -> dict[str, Path]:
    """Folders of frames by their name, and video files by their stem."""
    if not folder.is_dir():
        return {}
    folders = {child.name: child for child in visible_entries(folder) if child.is_dir()}
    return folders | {file.stem: file for file in list_files(folder, VIDEO_SUFFIXES)}


def _are_masks(source: Path, annotations: Path) -> bool:
    """A folder of masks, or a result, has its video's name too."""
    return source.is_dir() and annotations.resolve() in (source.resolve(), source.resolve().parent)


def _with_source(tracks: Tracks, source: Path) -> Tracks:
    """A MOTS file gives no length, and may count from 1. Numbered pictures settle both."""
    if tracks.video.open_ended:
        footage = open_video(source)
        stems = [Path(name).stem for name in footage.frame_names or ()]
        if stems and all(map(str.isdecimal, stems)):
            numbers = list(map(int, stems))
            times = default_timestamps(max(numbers[-1] + 1, tracks.video.num_frames))
            shown = tracks.with_video(replace(tracks.video, times=times)).sample(numbers)
            if sum(track.num_frames for track in shown) < sum(track.num_frames for track in tracks):
                raise MaskletError(
                    f"{tracks.video.name} has masks in frames that {source} has no picture for"
                )
            tracks = shown.with_video(replace(shown.video, frame_names=footage.frame_names))
        else:
            tracks = fit_to_video(tracks, replace(tracks.video, times=default_timestamps(footage.count())))
            tracks = tracks.with_video(replace(tracks.video, frame_numbers=None))
    return tracks.with_video(replace(tracks.video, source=source))
