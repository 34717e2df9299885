"""Open Images' boxes, which only a detector can learn from. Each becomes a mask that fills it."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from masklet.errors import MaskletError
from masklet.formats.reading import number
from masklet.structures.builder import TrackBuilder, build_tracks, even_times
from masklet.structures.masks import Rle
from masklet.structures.tracks import Tracks, VideoInfo
from masklet.utils.parsing import error_context
from masklet.video.folders import list_files, read_images

_COLUMNS = ("ImageID", "LabelName", "XMin", "YMin", "XMax", "YMax")
_SPLITS = ("train", "validation", "test")
_NAMES = ("*class-descriptions*.csv", "classes.csv", "../metadata/classes.csv")
_WIDER = {
    **dict.fromkeys(("man", "woman", "boy", "girl"), "person"),
    **dict.fromkeys(("sea turtle", "tortoise"), "turtle"),
    **dict.fromkeys(("harbor seal", "sea lion"), "earless seal"),
    "human hand": "hand",
    "panda": "giant panda",
    "goldfish": "fish",
    "fixed-wing aircraft": "airplane",
}
"""Its names for things that COCO and YouTube-VIS call otherwise."""


def read(path: Path, footage: Sequence[Path] = ()) -> list[Tracks]:
    """A one-frame video for each of its pictures that is at hand, since few users download them all."""
    names, images = _class_names(path), _images(path, footage)
    boxes = defaultdict(list)
    rows = _rows(path)
    spelled = {name.lower(): name for name in (*_COLUMNS, "IsGroupOf")}
    header = [spelled.get(name.strip().lower()) for name in next(rows, (0, []))[1]]
    if lacking := [name for name in _COLUMNS if name not in header]:
        raise MaskletError(f"{path} is not Open Images' boxes: it has no column {lacking[0]}, between commas")
    for line, row in rows:
        if (entry := dict(zip(header, row, strict=False))).get("ImageID") in images:
            with error_context(f"{path}: line {line}"):
                corners = [number(entry[name]) for name in _COLUMNS[2:]]
                if not all(-0.01 <= edge <= 1.01 for edge in corners):
                    raise ValueError("a box's edges must be from 0 to 1")
                if entry["LabelName"] not in names:
                    raise ValueError(f"the list of classes has no {entry['LabelName']}")
                boxes[entry["ImageID"]].append(
                    (names[entry["LabelName"]], corners, number(entry.get("IsGroupOf", 0)) == 1)
                )
    if not boxes:
        raise MaskletError(f"{path}: cannot find any of its pictures; give their folder with `footage`")
    classes, videos = tuple(dict.fromkeys(names.values())), []
    for name, found in boxes.items():
        height, width = next(read_images([file := images[name]])).shape[:2]
        builders = [
            TrackBuilder(None, {label: 1.0}, {0: mask}, group)
            for label, (x0, y0, x1, y1), group in found
            if (mask := Rle.from_box(x0 * width, y0 * height, x1 * width, y1 * height, height, width))
        ]
        videos.append(
            build_tracks(
                VideoInfo(name, height, width, even_times(1), [file.name], file.parent), classes, builders
            )
        )
    return videos


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            yield from (
                (line, row) for line, row in enumerate(csv.reader(file, skipinitialspace=True), 1) if row
            )
        except (csv.Error, UnicodeError) as error:
            raise MaskletError(f"{path} is not a CSV file in UTF-8: {error}") from error


def _class_names(path: Path) -> dict[str, str]:
    if not (lists := [file for pattern in _NAMES for file in sorted(path.parent.glob(pattern))]):
        raise MaskletError(f"{path} needs Open Images' class-descriptions-boxable.csv beside it")
    names = {row[0]: row[-1].strip().lower() for _, row in _rows(lists[0]) if row[0] != "LabelName"}
    return {code: _WIDER.get(name, name) for code, name in names.items()}


def _images(path: Path, footage: Sequence[Path]) -> dict[str, Path]:
    """In a folder named after the split, as the downloader has it, or in FiftyOne's `data`."""
    near = [path.parent / name for name in ("", "images", "../data", *(s for s in _SPLITS if s in path.name))]
    return {file.stem: file for folder in (*near, *footage) if folder.is_dir() for file in list_files(folder)}
