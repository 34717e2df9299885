"""What a result knows about its video."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DEFAULT_FPS = 24
"""The frame rate assumed for frames that have no timestamps."""


@dataclass(frozen=True, eq=False)
class VideoInfo:
    """A description of the video that tracks belong to. Its size is the upright one, which every mask has."""

    name: str
    """The name by which the video is exported, and paired with its ground truth."""
    height: int
    """The frame height in pixels."""
    width: int
    """The frame width in pixels."""
    times: NDArray[np.float64] = field(repr=False)
    """Each frame's timestamp in seconds from the first frame, of shape (num_frames,)."""
    frame_names: Sequence[str] | None = field(default=None, repr=False)
    """Each frame's file name, if the video is a folder of images."""
    source: Path | None = None
    """The video file or the folder of images, if it is known."""
    fingerprint: str | None = field(default=None, repr=False)
    """A digest that identifies the source, if it is known."""
    frame_numbers: Sequence[int] | None = field(default=None, repr=False)
    """Each frame's number in the source, if these are only some of its frames."""
    open_ended: bool = False
    """Whether the annotation file gave no length, so that the frames stop at the last mask."""
    boxes_only: bool = False
    """Whether the annotation file has boxes alone. The masks are then empty, and the size may be 0."""
    has_source_timestamps: bool = False
    """Whether `times` are the source file's own timestamps, so that its audio is in sync with them."""

    @property
    def num_frames(self) -> int:
        """The number of frames, with or without masks."""
        return len(self.times)

    @property
    def counts_from_one(self) -> bool:
        """Whether the first frame's file is number 1, as in MOTSChallenge."""
        return self.frame_stem(0).lstrip("0") == "1"

    def describe(self) -> str:
        """Return the length and size as text, such as "90 frames of 640×360"."""
        return f"{self.num_frames} frames of {self.width}×{self.height}"

    def frame_number(self, index: int) -> int:
        """Return the number in the source of the frame at this index."""
        return self.frame_numbers[index] if self.frame_numbers else index

    def frame_index(self, number: int) -> int | None:
        """Return the index of the source's frame with this number, or None if it is not among these."""
        index = bisect_left(self.frame_numbers, number) if self.frame_numbers else number
        return index if index < self.num_frames and self.frame_number(index) == number else None

    def frame_stem(self, index: int) -> str:
        """Return the name that exports give a frame: its own file's stem, or else its number."""
        return Path(self.frame_names[index]).stem if self.frame_names else f"{self.frame_number(index):05d}"
