"""The keys of a store's `meta` table. They are part of its format."""

from collections.abc import Sequence
from typing import Any, TypedDict

from masklet.structures.tracklets import TrackerState


class Metadata(TypedDict, total=False):
    """What a store knows beside its frames, masks and tracks. Each value is stored as JSON."""

    name: str
    source: str | None
    """The absolute path of the video's file or folder."""
    files: str | None
    """A digest of the sizes and dates of the video's files."""
    fingerprint: str | None
    """A SHA-256 of the video's contents."""
    feed: str | None
    """The camera or the host, if the video is a stream."""
    height: int
    width: int
    settings: dict[str, Any]
    config: dict[str, float]
    """The tuned numbers that the settings stood for, in the version that made the result."""
    classes: Sequence[str]
    code: str
    """A digest of the source code that began the run."""
    state: TrackerState | None
    """The tracker's state after the last stored window."""
    traced: tuple[int, TrackerState | None]
    """For boxes: the first frame that the backward pass has reached, and its state there."""
    live: bool
    complete: bool
    damage: str | None
    """Why the result holds only a part of its video, if it does."""
    drawn: list[int]
    """The steps of the corrections that the overlay was drawn with."""
