"""What all readers share: naming the place of a fault, limits, and building `Tracks` from loose masks."""

from collections.abc import Iterable, Mapping
from math import isfinite
from pathlib import Path
from typing import Any

from masklet.utils.parsing import error_context
from masklet.video.lazy_frames import MAX_SIDE


def frame_size(height: Any, width: Any) -> tuple[int, int]:
    if not (0 < int(height) <= MAX_SIDE and 0 < int(width) <= MAX_SIDE):
        raise ValueError(f"a frame of {width}×{height} is outside the limit of 1 to {MAX_SIDE} pixels a side")
    return int(height), int(width)


def number(value: Any) -> float:
    if not isfinite(result := float(value)):
        raise ValueError(f"{value} is not a finite number")
    return result


def by_id(items: Iterable[Mapping[str, Any]], kind: str) -> dict[Any, Mapping[str, Any]]:
    found = {}
    for position, item in enumerate(items, 1):
        with error_context(f"{kind} number {position}"):
            if item["id"] in found:
                raise ValueError(f"id {item['id']!r} is used twice")
            found[item["id"]] = item
    return found


def category_names(document: Mapping[str, Any]) -> dict[Any, str]:
    with error_context("categories"):
        return {id: str(item["name"]) for id, item in by_id(document["categories"], "category").items()}


def look_up(table: Mapping[Any, Any], key: Any, kind: str) -> Any:
    if key not in table:
        raise ValueError(f"there is no {kind} with id {key!r}")
    return table[key]


def first_folder(*candidates: Path) -> Path | None:
    return next((folder for folder in candidates if folder.is_dir()), None)
