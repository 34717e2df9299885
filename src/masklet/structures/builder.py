"""Build `Tracks` in memory from the masks that a file's reader collects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masklet.structures.masks import Rle
from masklet.structures.tracks import MaskRow, Track, Tracks
from masklet.structures.video_info import DEFAULT_FPS, VideoInfo

MAX_FRAMES = 10_000_000


def default_timestamps(num_frames: int) -> NDArray[np.float64]:
    """Return timestamps in seconds at `DEFAULT_FPS`, for annotation files, which hold none."""
    if not 0 <= num_frames <= MAX_FRAMES:
        raise ValueError(f"{num_frames:,} frames are outside the limit of {MAX_FRAMES:,}")
    return np.arange(num_frames) / DEFAULT_FPS


@dataclass
class TrackBuilder:
    """A mutable track, in which a reader collects masks by frame index.

    Its `id` is kept if it is a whole number that no earlier builder has. `scores` are by class.
    """

    id: Any
    scores: dict[str, float]
    masks: dict[int, Rle] = field(default_factory=dict)
    crowd: bool = False
    area: float | None = None

    def add(self, frame: int, mask: Rle | None) -> None:
        """Add a mask, unless it is None. A second mask in a frame is merged with the first."""
        if mask is not None:
            self.masks[frame] = Rle.union([self.masks[frame], mask]) if frame in self.masks else mask


def build_tracks(
    video: VideoInfo,
    classes: Sequence[str],
    builders: Iterable[TrackBuilder],
    ignore: Iterable[tuple[int, Rle]] = (),
) -> Tracks:
    """Return `Tracks` that hold their masks in memory. `ignore` lists ignore regions as (frame, mask)."""
    builders = list(builders)
    requested_ids = {builder.id for builder in builders}
    spare_ids = (id for id in count(1) if id not in requested_ids)
    tracks: dict[int, Track] = {}
    rows = [MaskRow(frame, None, mask) for frame, mask in ignore]
    for builder in builders:
        is_integer = isinstance(builder.id, int | float) and builder.id % 1 == 0
        id = int(builder.id) if is_integer and builder.id not in tracks else next(spare_ids)
        label = max(builder.scores, key=builder.scores.__getitem__)
        score = builder.scores[label]
        tracks[id] = Track(
            id=id,
            label=label,
            confidence=score,
            first_frame=min(builder.masks, default=0),
            last_frame=max(builder.masks, default=-1),
            num_frames=len(builder.masks),
            scores=builder.scores,
            benchmark_scores=builder.scores,
            crowd=builder.crowd,
            area=builder.area,
        )
        rows += [MaskRow(frame, id, mask, score) for frame, mask in builder.masks.items()]
    return Tracks.from_rows(video, classes, tracks.values(), rows)
