"""Report the progress of a long job to a caller."""

from collections.abc import Callable
from itertools import count

Progress = Callable[[str, int, int | None], None]
"""A callback that gets the stage (such as "tracking"), frames done and frames expected, after each frame."""


def frame_counter(
    progress: Progress | None, stage: str, total: int | None, done: int = 0
) -> Callable[[], None]:
    """Return a function to call after each frame, which counts on from `done` and reports to `progress`."""
    frames = count(done + 1)
    return lambda: progress(stage, next(frames), total) if progress else None
