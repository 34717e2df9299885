"""Datasets: reading annotations, finding their images, choosing their classes and splitting them."""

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
"""The class index of an object from a format that has no classes."""

Item = TypeVar("Item")
_HOLD_OUT_EVERY = 5
_IMAGE_FOLDERS = ("JPEGImages", "videos", "images", "image_02", "training/image_02")


@dataclass(frozen=True)
class Dataset:
    """The annotated videos or images of one path. An image is a video of one frame."""

    path: Path
    videos: list[Tracks]
    sparse: bool = False
    """Whether only some objects are labelled, so that the rest of an image is not known to be background."""

    @classmethod
    def read(cls, path: Path, footage: Sequence[Path] = (), boxes: bool = False) -> "Dataset":
        """Read annotations, and find the images or the video file of each annotated video.

        These are where the annotations say, or else in `footage` or near the annotations. With `boxes`, an
        object that has only a box gets a mask that fills it.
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
        folders = [*footage, *_search_folders(path.absolute())]
        listing = cache(_footage_in)
        videos = []
        for name, tracks in annotated.items():
            tracks.check_has_masks("training")
            source = tracks.video.source
            if len(tracks) and not (source and source.exists()):
                keys = name, (source or Path(name)).stem  # a video that has moved, or a CVAT task's file
                candidates = (listing(folder).get(key) for folder in folders for key in keys)
                source = next(
                    (each for each in candidates if each and not _is_annotation_folder(each, path)), None
                )
                if source is None:
                    advice = "give their folder with `footage`"
                    raise MaskletError(f"{path}: cannot find the images of {name}; {advice}")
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
    def declared_labels(self) -> list[str]:
        """The classes that the annotations declare, whether or not any object has them."""
        vocabularies = dict.fromkeys(tracks.classes for tracks in self.videos)
        return list(dict.fromkeys(chain.from_iterable(vocabularies)))

    @property
    def labels(self) -> list[str]:
        """The classes that have objects, not counting crowds."""
        declared = self.declared_labels
        if declared == [NO_CLASS]:
            return []
        used = {track.label for tracks in self.videos for track in tracks if not track.crowd}
        return [label for label in declared if label in used]

    def class_indices(self, classes: Sequence[str]) -> dict[str, int]:
        """Map labels to their indices in `classes`. Objects of any other label count as background."""
        if self.declared_labels == [NO_CLASS]:
            return {NO_CLASS: UNKNOWN}
        return {
            label: classes.index(name) for label, name in match_classes(self.declared_labels, classes).items()
        }

    def relabelled(self, rename: Callable[[str], str | None]) -> "Dataset":
        """Return a copy with renamed classes. Objects of a class renamed to None become ignore regions."""
        names = {label: rename(label) for label in self.declared_labels}
        if all(old == new for old, new in names.items()):
            return self
        classes = tuple(dict.fromkeys(filter(None, names.values())))

        def changed(tracks: Tracks) -> Tracks:
            known = tracks.ignoring(lambda row: not names[tracks[row.track or 0].label])
            return known.with_tracks(
                classes, [replace(t, label=new) for t in tracks if (new := names[t.label])]
            )

        return replace(self, videos=list(map(changed, self.videos)))

    def split(self, protected: Collection[str] = (), min_videos: int = 1) -> tuple["Dataset", "Dataset"]:
        """Return a training set and a validation set, which has every fifth video or image.

        The last training video with one of the `protected` classes is never held out. If that gives fewer
        than `min_videos`, the validation set is the last fifth of each video instead.
        """
        protected_labels = match_classes(self.labels, list(protected)).keys()
        labels = [{track.label for track in tracks} & protected_labels for tracks in self.videos]
        held = set(can_hold_out(labels, range(_HOLD_OUT_EVERY - 1, len(self.videos), _HOLD_OUT_EVERY)))
        if len(held) >= min_videos:
            training = [tracks for index, tracks in enumerate(self.videos) if index not in held]
            validation = [self.videos[index] for index in sorted(held)]
        else:
            training, validation = list(self.videos), []
            for index, tracks in enumerate(self.videos):
                length = tracks.video.num_frames
                if tail := length // _HOLD_OUT_EVERY:
                    training[index] = tracks.sample(range(length - tail))
                    validation.append(tracks.sample(range(length - tail, length)))
        return replace(self, videos=training), replace(self, videos=validation)


def can_hold_out(labels: Sequence[Collection[str]], candidates: Iterable[int]) -> Iterator[int]:
    """Yield the candidate videos that can be held out while every class keeps a training video.

    `labels` has the classes of each video, and `candidates` are indices into it.
    """
    remaining = Counter(chain.from_iterable(labels))
    for index in candidates:
        if all(remaining[label] > 1 for label in labels[index]):
            remaining.subtract(labels[index])
            yield index


def subsample(items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` of the items, evenly spaced."""
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, max_count, dtype=int))]


def choose_classes(datasets: Sequence[Dataset], wanted: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the classes to train on: those of `wanted`, which is a list or the name of a vocabulary.

    Without it they are all that the datasets have, with synonyms across datasets merged.
    """
    classes: list[str] = []
    for labels in (data.labels for data in datasets):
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
    if ambiguous := [name for name in chosen if classes.count(name) > 1]:  # COCO's mouse, and YouTube-VIS's
        raise MaskletError(
            f"{ambiguous[0]} means two things in these sets; choose the classes with `classes`"
        )
    return chosen


def _search_folders(path: Path) -> Iterator[Path]:
    """Yield the folders where benchmarks and exports keep images: JPEGImages/480p for Annotations/480p."""
    for top in (path, *path.parents[:3]):
        for name in _IMAGE_FOLDERS:
            yield from (top / name / below for below in (path.name, path.parent.name, ""))
    yield path.parent


def _footage_in(folder: Path) -> dict[str, Path]:
    """List the folders of frames in a folder by their name, and its video files by their stem."""
    if not folder.is_dir():
        return {}
    folders = {child.name: child for child in visible_entries(folder) if child.is_dir()}
    return folders | {file.stem: file for file in list_files(folder, VIDEO_SUFFIXES)}


def _is_annotation_folder(source: Path, annotations: Path) -> bool:
    """Return whether `source` is a folder of masks or a result, which is named after its video too."""
    return source.is_dir() and annotations.resolve() in (source.resolve(), source.resolve().parent)


def _with_source(tracks: Tracks, source: Path) -> Tracks:
    """Return the tracks with `source` as their footage.

    A MOTS file gives no length, and may count from 1. Numbered images settle both.
    """
    if tracks.video.open_ended:
        footage = open_video(source)
        stems = [Path(name).stem for name in footage.frame_names or ()]
        if stems and all(map(str.isdecimal, stems)):
            numbers = list(map(int, stems))
            times = default_timestamps(max(numbers[-1] + 1, tracks.video.num_frames))
            sampled = tracks.with_video(replace(tracks.video, times=times)).sample(numbers)
            if sum(track.num_frames for track in sampled) < sum(track.num_frames for track in tracks):
                raise MaskletError(f"{tracks.video.name} has masks in frames that {source} has no image for")
            tracks = sampled.with_video(replace(sampled.video, frame_names=footage.frame_names))
        else:
            tracks = fit_to_video(tracks, replace(tracks.video, times=default_timestamps(footage.count())))
            tracks = tracks.with_video(replace(tracks.video, frame_numbers=None))
    return tracks.with_video(replace(tracks.video, source=source))
