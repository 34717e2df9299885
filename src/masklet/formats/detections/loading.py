"""Recognizing a file or a folder of detections."""

import hashlib
from pathlib import Path

from masklet.errors import MaskletError, missing_file_error
from masklet.formats.detections import coco, mot, yolo
from masklet.formats.detections.table import DetectionTable
from masklet.utils.files import PathLike
from masklet.utils.parsing import error_context
from masklet.video import Video

_IN_A_FOLDER = ("det/det.txt", "det.txt", "annotations.json", "_annotations.coco.json")


def load_detections(given: PathLike, video: Video, unnamed: str) -> DetectionTable:
    """Read a video's detections. Those that have no class get the one called `unnamed`."""
    path = _located(given)
    table = DetectionTable(path, unnamed)
    read = yolo.read if path.is_dir() else coco.read if path.suffix.lower() == ".json" else mot.read
    with error_context(path):
        read(path, video, table)
    table.finish(video)
    return table


def digest(given: PathLike) -> str:
    """Return what a result records of its detections: a hash of their files, wherever they lie."""
    path = _located(given)
    files = (
        [*yolo.label_files(path), *yolo.class_files(path)] if path.is_dir() else [path, *_companions(path)]
    )
    total = hashlib.sha256()
    for file in files:
        total.update(f"{file.name if path.is_dir() else ''}\0".encode() + file.read_bytes())
    return total.hexdigest()[:16]


def _companions(path: Path) -> list[Path]:
    """Return the files beside one of detections that may name its classes or its images."""
    return [each for each in (mot.class_file(path), coco.annotation_file(path)) if each]


def _located(given: PathLike) -> Path:
    """Return the file of detections that a path leads to, or the folder if it is one of YOLO's."""
    path = Path(given)
    if not path.exists():
        raise missing_file_error(path)
    if path.is_dir():
        return next((path / name for name in _IN_A_FOLDER if (path / name).is_file()), path)
    if path.suffix.lower() not in (".txt", ".csv", ".json"):
        raise MaskletError(
            f"`detections` takes MOTChallenge text, COCO JSON or a folder of YOLO labels, not {path.name}"
        )
    return path
