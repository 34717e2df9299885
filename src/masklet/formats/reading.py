"""Validate the values and ids in annotation files. All readers share these checks."""

from collections.abc import Iterable, Mapping
from math import isfinite
from pathlib import Path, PurePosixPath
from typing import Any

from masklet.utils.parsing import error_context
from masklet.video.lazy_frames import MAX_SIDE_PIXELS


def frame_size(height: Any, width: Any) -> tuple[int, int]:
    """Return (height, width) as integers. Raise `ValueError` if a side is outside the limit."""
    if not (0 < int(height) <= MAX_SIDE_PIXELS and 0 < int(width) <= MAX_SIDE_PIXELS):
        raise ValueError(
            f"a frame of {width}×{height} is outside the limit of 1 to {MAX_SIDE_PIXELS} pixels a side"
        )
    return int(height), int(width)


def number(value: Any) -> float:
    """Return a value as a float. Raise `ValueError` if it is not finite."""
    if not isfinite(result := float(value)):
        raise ValueError(f"{value} is not a finite number")
    return result


def by_id(items: Iterable[Mapping[str, Any]], kind: str) -> dict[Any, Mapping[str, Any]]:
    """Index JSON objects by their `id`, which must be unique. `kind` names them in errors."""
    found = {}
    for position, item in enumerate(items, 1):
        with error_context(f"{kind} number {position}"):
            if item["id"] in found:
                raise ValueError(f"id {item['id']!r} is used twice")
            found[item["id"]] = item
    return found


def category_names(document: Mapping[str, Any]) -> dict[Any, str]:
    """Return the category names of a COCO or YouTube-VIS document, by id."""
    with error_context("categories"):
        return {id: str(item["name"]) for id, item in by_id(document["categories"], "category").items()}


def look_up(table: Mapping[Any, Any], key: Any, kind: str) -> Any:
    """Return the entry with this id. Raise `ValueError`, naming its `kind`, if there is none."""
    if key not in table:
        raise ValueError(f"there is no {kind} with id {key!r}")
    return table[key]


def first_folder(*candidates: Path) -> Path | None:
    """Return the first of the paths that is a folder, or None."""
    return next((folder for folder in candidates if folder.is_dir()), None)


def posix_path(name: str) -> PurePosixPath:
    """Parse a file name from an annotation file, which may have been written on Windows."""
    return PurePosixPath(name.replace("\\", "/"))
