"""What all readers share: naming the place of a fault, limits, and building `Tracks` from loose masks."""

import json
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from math import isfinite
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masklet.errors import MaskletError, first_line
from masklet.masks import Rle
from masklet.tracks import DEFAULT_FPS, Row, Track, Tracks, VideoInfo
from masklet.video.entries import MAX_SIDE

MAX_FRAMES = 10_000_000


@contextmanager
def at(place: object) -> Iterator[None]:
    """Turn what malformed data raises in this block into one line that says where. Blocks nest."""
    try:
        yield
    except KeyError as error:
        raise MaskletError(f"{place}: {error} is missing") from error
    except (MaskletError, ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise MaskletError(f"{place}: {first_line(error)}") from error


def parse_json(data: bytes) -> Any:
    try:
        return json.loads(data, object_hook=_packed)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from error


def _packed(item: dict[str, Any]) -> dict[str, Any]:
    """Uncompressed RLE is most of a file, and as lists it would take ten times the memory."""
    if isinstance(item.get("counts"), list):
        with suppress(TypeError, OverflowError):  # left for the reader, which knows its place
            item["counts"] = array("I", item["counts"])
    return item


def frame_size(height: Any, width: Any) -> tuple[int, int]:
    if not (0 < int(height) <= MAX_SIDE and 0 < int(width) <= MAX_SIDE):
        raise ValueError(f"a frame of {width}×{height} is outside the limit of 1 to {MAX_SIDE} pixels a side")
    return int(height), int(width)


def even_times(num_frames: int) -> NDArray[np.float64]:
    """Annotation files hold no times."""
    if not 0 <= num_frames <= MAX_FRAMES:
        raise ValueError(f"{num_frames:,} frames are outside the limit of {MAX_FRAMES:,}")
    return np.arange(num_frames) / DEFAULT_FPS


def number(value: Any) -> float:
    if not isfinite(result := float(value)):
        raise ValueError(f"{value} is not a finite number")
    return result


def by_id(items: Iterable[Mapping[str, Any]], kind: str) -> dict[Any, Mapping[str, Any]]:
    found = {}
    for position, item in enumerate(items, 1):
        with at(f"{kind} number {position}"):
            if item["id"] in found:
                raise ValueError(f"id {item['id']!r} is used twice")
            found[item["id"]] = item
    return found


def category_names(document: Mapping[str, Any]) -> dict[Any, str]:
    with at("categories"):
        return {id: str(item["name"]) for id, item in by_id(document["categories"], "category").items()}


def look_up(table: Mapping[Any, Any], key: Any, kind: str) -> Any:
    if key not in table:
        raise ValueError(f"there is no {kind} with id {key!r}")
    return table[key]


def first_folder(*candidates: Path) -> Path | None:
    return next((folder for folder in candidates if folder.is_dir()), None)


@dataclass
class Draft:
    """A track as a reader collects it. Its `id` is kept if it is a whole number that no earlier draft has."""

    id: Any
    scores: dict[str, float]
    masks: dict[int, Rle] = field(default_factory=dict)
    crowd: bool = False
    area: float | None = None

    def add(self, frame: int, mask: Rle | None) -> None:
        """A second mask in a frame is another part of the same object."""
        if mask is not None:
            self.masks[frame] = Rle.union([self.masks[frame], mask]) if frame in self.masks else mask


def assemble(
    video: VideoInfo, classes: Sequence[str], drafts: Iterable[Draft], ignore: Iterable[tuple[int, Rle]] = ()
) -> Tracks:
    drafts = list(drafts)
    wanted = {draft.id for draft in drafts}
    spare = (id for id in count(1) if id not in wanted)
    tracks: dict[int, Track] = {}
    rows = [Row(frame, None, mask) for frame, mask in ignore]
    for draft in drafts:
        whole = isinstance(draft.id, int | float) and draft.id % 1 == 0
        id = int(draft.id) if whole and draft.id not in tracks else next(spare)
        label = max(draft.scores, key=draft.scores.__getitem__)
        score, masks = draft.scores[label], draft.masks
        extent = min(masks, default=0), max(masks, default=-1), len(masks)
        tracks[id] = Track(id, label, score, *extent, draft.scores, draft.scores, draft.crowd, draft.area)
        rows += [Row(frame, id, mask, score) for frame, mask in masks.items()]
    rows.sort(key=attrgetter("frame"))
    frames = [row.frame for row in rows]
    return Tracks(
        video, classes, tracks.values(), lambda a, b: rows[bisect_left(frames, a) : bisect_left(frames, b)]
    )
