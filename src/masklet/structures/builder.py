"""Building `Tracks` in memory from loose masks."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masklet.structures.masks import Rle
from masklet.structures.tracks import DEFAULT_FPS, MaskRow, Track, Tracks, VideoInfo

MAX_FRAMES = 10_000_000


def even_times(num_frames: int) -> NDArray[np.float64]:
    """Annotation files hold no times."""
    if not 0 <= num_frames <= MAX_FRAMES:
        raise ValueError(f"{num_frames:,} frames are outside the limit of {MAX_FRAMES:,}")
    return np.arange(num_frames) / DEFAULT_FPS


@dataclass
class TrackBuilder:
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


def build_tracks(
    video: VideoInfo,
    classes: Sequence[str],
    builders: Iterable[TrackBuilder],
    ignore: Iterable[tuple[int, Rle]] = (),
) -> Tracks:
    builders = list(builders)
    wanted = {builder.id for builder in builders}
    spare = (id for id in count(1) if id not in wanted)
    tracks: dict[int, Track] = {}
    rows = [MaskRow(frame, None, mask) for frame, mask in ignore]
    for builder in builders:
        whole = isinstance(builder.id, int | float) and builder.id % 1 == 0
        id = int(builder.id) if whole and builder.id not in tracks else next(spare)
        label = max(builder.scores, key=builder.scores.__getitem__)
        score, masks = builder.scores[label], builder.masks
        extent = min(masks, default=0), max(masks, default=-1), len(masks)
        tracks[id] = Track(
            id, label, score, *extent, builder.scores, builder.scores, builder.crowd, builder.area
        )
        rows += [MaskRow(frame, id, mask, score) for frame, mask in masks.items()]
    rows.sort(key=attrgetter("frame"))
    frames = [row.frame for row in rows]
    return Tracks(
        video, classes, tracks.values(), lambda a, b: rows[bisect_left(frames, a) : bisect_left(frames, b)]
    )
