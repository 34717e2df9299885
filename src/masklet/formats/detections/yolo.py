"""A folder of YOLO's labels: a text file for each frame, with a line for each object.

A line has the class, then a box as its centre and size or else a polygon, in shares of the frame. A
prediction may go on with its score, and a tracker's with its id.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from masklet.formats import polygons, reading
from masklet.formats.detections.table import DetectionTable, frames_by_name
from masklet.structures.arrays import FloatArray
from masklet.structures.masks import Mask
from masklet.utils.parsing import error_context
from masklet.video import Video

_CLASS_FILES = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names", "labels.txt")
_LISTS = ("train", "val", "test", "readme")
_MAX_SHARE = 2  # a box may reach past the frame, but a larger number is in pixels


def read(folder: Path, video: Video, table: DetectionTable) -> None:
    if not (files := label_files(folder)):
        raise ValueError("it holds no det.txt, no annotations.json and no YOLO labels")
    description = _description(folder)
    names = description.get("names") or {}
    names = names if isinstance(names, dict) else dict(enumerate(names))
    for file, number in frames_by_name({file: file.stem for file in files}, video, first=1).items():
        table.add_frame(number)
        for position, line in enumerate(file.read_text(encoding="utf-8-sig").splitlines(), 1):
            if fields := line.split():
                with error_context(place := f"{file.name}, line {position}"):
                    id, *numbers = map(reading.number, fields)
                    label = str(names.get(int(id), f"class {id:g}"))
                    _add(table, number, numbers[:4] if "kpt_shape" in description else numbers, label, place)


def label_files(folder: Path) -> list[Path]:
    folder = folder / "labels" if (folder / "labels").is_dir() else folder
    return [
        file
        for file in sorted(folder.rglob("*.txt"))
        if file.name not in _CLASS_FILES and file.name.partition(".")[0].lower() not in ("", *_LISTS)
    ]


def class_files(folder: Path) -> list[Path]:
    """Return the files that name the classes, in the folder or up to two above it, the nearest first."""
    places = [folder / "labels", folder, *folder.absolute().parents[:2]]
    return [place / name for place in places for name in _CLASS_FILES if (place / name).is_file()]


def _description(folder: Path) -> dict[str, Any]:
    for file in class_files(folder):
        with error_context(file.name):
            text = file.read_text(encoding="utf-8-sig")
            try:
                return dict(yaml.safe_load(text)) if file.suffix == ".yaml" else {"names": _lines(text)}
            except yaml.YAMLError as error:
                raise ValueError("not valid YAML") from error
    return {}


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.strip().splitlines()]


def _add(table: DetectionTable, number: int, numbers: list[float], label: str, place: str) -> None:
    if len(numbers) > 4 and numbers[-1] > 1 and not numbers[-1] % 1:
        numbers = numbers[:-1]  # a track's id
    elif len(numbers) == 6 and numbers[-1] == 1:
        numbers = numbers[:-1]  # the first id, rather than a triangle on the frame's edge
    score = numbers.pop() if len(numbers) % 2 else 1
    if len(numbers) < 4 or max(numbers) > _MAX_SHARE:
        raise ValueError("expected a class, and then a box or a polygon in shares of the frame")
    points = np.reshape(numbers, (-1, 2))
    if len(points) == 2:
        centre, size = points
        table.add(number, [*(centre - size / 2), *(centre + size / 2)], score, label, is_relative=True)
    else:
        box = [*points.min(axis=0), *points.max(axis=0)]
        table.add(number, box, score, label, True, partial(_drawn, points, place))


def _drawn(points: FloatArray, place: str, height: int, width: int) -> Mask | None:
    mask = polygons.rasterise([(points * (width, height)).ravel().tolist()], height, width, place)
    return mask.decode() if mask and mask.area else None
