"""Annotated footage to learn from: reading it, finding its pictures, and agreeing on its classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path

from masklet.errors import MaskletError
from masklet.evaluation import fitted
from masklet.formats.loading import NoAnnotationsError, load_all
from masklet.formats.reading import even_times
from masklet.tracks import NO_CLASS, Tracks
from masklet.video import open_video
from masklet.video.folders import list_files, visible
from masklet.video.sources import VIDEO_SUFFIXES
from masklet.vocabulary import VOCABULARIES, class_names, find_class, translation

UNKNOWN = -1
"""The class of an object from a format that has none."""

_PICTURE_FOLDERS = ("JPEGImages", "videos", "images", "image_02", "training/image_02")


@dataclass(frozen=True)
class DataSet:
    path: Path
    videos: list[Tracks]

    @classmethod
    def read(cls, path: Path, footage: Sequence[Path] = ()) -> "DataSet":
        """Each video's pictures are where its annotations say, or else in `footage` or close to them."""
        try:
            annotated = load_all(path)
        except NoAnnotationsError as error:
            if len(error.inside) != 1:
                raise
            return cls.read(error.inside[0], footage)
        places, listing, videos = [*footage, *_places_near(path.absolute())], cache(_footage_in), []
        for name, tracks in annotated.items():
            source = tracks.video.source
            if len(tracks) and not (source and source.exists()):
                keys = name, (source or Path(name)).stem  # a video that has moved, or a CVAT task's file
                found = filter(None, (listing(place).get(key) for place in places for key in keys))
                source = next((each for each in found if not _are_masks(each, path)), None)
                if source is None:
                    advice = "give their folder with --footage"
                    raise MaskletError(f"{path}: cannot find the pictures of {name}; {advice}")
                tracks = _with_source(tracks, source)
            if len(tracks):
                videos.append(tracks)
        if not videos:
            raise MaskletError(f"{path} has no annotated objects")
        return cls(path, videos)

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
        if not self.labels:
            return {NO_CLASS: UNKNOWN}
        return {label: classes.index(name) for label, name in translation(self.listed, classes).items()}


def choose_classes(sets: Sequence[DataSet], wanted: str | Sequence[str] | None) -> tuple[str, ...]:
    """All that the sets have, with synonyms across sets as one; or those of a vocabulary, or of a list."""
    classes: list[str] = []
    for labels in (data.labels for data in sets):
        known = translation(labels, classes)
        classes += [label for label in labels if label not in known]
    names = class_names(wanted)
    if len(names) == 1 and names[0] in VOCABULARIES:
        return VOCABULARIES[names[0]]
    if not classes and len(names) > 1:
        raise MaskletError(
            "the annotations have no classes, so --classes can give only one name for all objects"
        )
    if not classes:
        return (names[0].strip() if names else NO_CLASS,)
    chosen = tuple(dict.fromkeys([find_class(name, classes) for name in names] or classes))
    if twice := [name for name in chosen if classes.count(name) > 1]:  # COCO's mouse, and YouTube-VIS's
        raise MaskletError(f"{twice[0]} means two things in these sets; choose the classes with --classes")
    return chosen


def _places_near(path: Path) -> Iterator[Path]:
    """Where the benchmarks and our own exports keep pictures, as JPEGImages/480p is to Annotations/480p."""
    for top in (path, *path.parents[:3]):
        for name in _PICTURE_FOLDERS:
            yield from (top / name / below for below in (path.name, path.parent.name, ""))
    yield path.parent


def _footage_in(folder: Path) -> dict[str, Path]:
    """Folders of frames by their name, and video files by their stem."""
    if not folder.is_dir():
        return {}
    folders = {child.name: child for child in visible(folder) if child.is_dir()}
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
            times = even_times(max(numbers[-1] + 1, tracks.video.num_frames))
            shown = tracks.with_video(replace(tracks.video, times=times)).sample(numbers)
            if sum(track.num_frames for track in shown) < sum(track.num_frames for track in tracks):
                raise MaskletError(
                    f"{tracks.video.name} has masks in frames that {source} has no picture for"
                )
            tracks = shown.with_video(replace(shown.video, frame_names=footage.frame_names))
        else:
            tracks = fitted(tracks, replace(tracks.video, times=even_times(sum(1 for _ in footage.stills()))))
            tracks = tracks.with_video(replace(tracks.video, frame_numbers=None))
    return tracks.with_video(replace(tracks.video, source=source))
