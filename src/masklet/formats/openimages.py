"""Read Open Images' boxes, which can train only a detector. Each box becomes a mask that fills it."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from masklet.errors import MaskletError
from masklet.formats.reading import number
from masklet.structures.builder import TrackBuilder, build_tracks, default_timestamps
from masklet.structures.masks import Rle
from masklet.structures.tracks import Tracks
from masklet.structures.video_info import VideoInfo
from masklet.utils.parsing import error_context
from masklet.video.folders import list_files, read_images

_CORNER_COLUMNS = ("XMin", "YMin", "XMax", "YMax")
_COLUMNS = ("ImageID", "LabelName", *_CORNER_COLUMNS)
_SPLITS = ("train", "validation", "test")
_CLASS_LIST_PATTERNS = ("*class-descriptions*.csv", "classes.csv", "../metadata/classes.csv")
_RENAMED_CLASSES = {
    **dict.fromkeys(("man", "woman", "boy", "girl"), "person"),
    **dict.fromkeys(("sea turtle", "tortoise"), "turtle"),
    **dict.fromkeys(("harbor seal", "sea lion"), "earless seal"),
    "human hand": "hand",
    "panda": "giant panda",
    "goldfish": "fish",
    "fixed-wing aircraft": "airplane",
}
"""The COCO or YouTube-VIS name of each class that Open Images calls otherwise."""


class _Annotation(NamedTuple):
    """One row of the CSV file. `corners` are x0, y0, x1, y1, as fractions of the image's size."""

    label: str
    corners: list[float]
    crowd: bool


def read(path: Path, footage: Sequence[Path] = ()) -> list[Tracks]:
    """Return a one-frame video for each annotated image that is on disk, since few users download them all.

    `footage` lists further folders in which to look for the images.
    """
    names = _parse_class_names(path)
    images = _find_images(path, footage)
    annotations = _read_annotations(path, names, images)
    if not annotations:
        raise MaskletError(f"{path}: cannot find any of its images; give their folder with `footage`")
    classes = tuple(dict.fromkeys(names.values()))
    videos = []
    for image_id, boxes in annotations.items():
        file = images[image_id]
        height, width = next(read_images([file])).shape[:2]
        builders = [
            TrackBuilder(None, {label: 1.0}, {0: mask}, crowd)
            for label, (x0, y0, x1, y1), crowd in boxes
            if (mask := Rle.from_box(x0 * width, y0 * height, x1 * width, y1 * height, height, width))
        ]
        video = VideoInfo(image_id, height, width, default_timestamps(1), [file.name], file.parent)
        videos.append(build_tracks(video, classes, builders))
    return videos


def _read_annotations(
    path: Path, names: dict[str, str], images: dict[str, Path]
) -> dict[str, list[_Annotation]]:
    """Return the boxes of these images, by image id. Column names may be in any case."""
    rows = _rows(path)
    _, first_row = next(rows, (0, []))
    spellings = {name.lower(): name for name in (*_COLUMNS, "IsGroupOf")}
    header = [spellings.get(name.strip().lower()) for name in first_row]
    if missing := [name for name in _COLUMNS if name not in header]:
        raise MaskletError(f"{path} is not Open Images' boxes: it has no column {missing[0]}, between commas")
    annotations = defaultdict(list)
    for line, row in rows:
        entry = dict(zip(header, row, strict=False))
        if entry.get("ImageID") not in images:
            continue
        with error_context(f"{path}: line {line}"):
            corners = [number(entry[name]) for name in _CORNER_COLUMNS]
            if not all(-0.01 <= edge <= 1.01 for edge in corners):
                raise ValueError("a box's edges must be from 0 to 1")
            if entry["LabelName"] not in names:
                raise ValueError(f"the list of classes has no {entry['LabelName']}")
            crowd = number(entry.get("IsGroupOf", 0)) == 1
            annotations[entry["ImageID"]].append(_Annotation(names[entry["LabelName"]], corners, crowd))
    return annotations


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each row of a CSV file that is not empty, with its line number."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            yield from (
                (line, row) for line, row in enumerate(csv.reader(file, skipinitialspace=True), 1) if row
            )
        except (csv.Error, UnicodeError) as error:
            raise MaskletError(f"{path} is not a CSV file in UTF-8: {error}") from error


def _parse_class_names(path: Path) -> dict[str, str]:
    """Return the class names by label code, from the list of classes beside the annotation file."""
    lists = [file for pattern in _CLASS_LIST_PATTERNS for file in sorted(path.parent.glob(pattern))]
    if not lists:
        raise MaskletError(f"{path} needs Open Images' class-descriptions-boxable.csv beside it")
    names = {row[0]: row[-1].strip().lower() for _, row in _rows(lists[0]) if row[0] != "LabelName"}
    return {code: _RENAMED_CLASSES.get(name, name) for code, name in names.items()}


def _find_images(path: Path, footage: Sequence[Path]) -> dict[str, Path]:
    """Find the image files, by image id.

    They may lie in `footage`, beside the annotation file, in `images`, in FiftyOne's `data`, or in a folder
    named after the split, as the downloader has it.
    """
    splits = [split for split in _SPLITS if split in path.name]
    near = [path.parent / name for name in ("", "images", "../data", *splits)]
    return {file.stem: file for folder in (*near, *footage) if folder.is_dir() for file in list_files(folder)}
