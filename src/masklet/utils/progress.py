"""Telling a caller how far a long job has got."""

from collections.abc import Callable
from itertools import count

Progress = Callable[[str, int, int | None], None]
"""Called after each frame with the stage (such as "tracking"), frames done, and frames expected."""


def frame_counter(
    progress: Progress | None, stage: str, total: int | None, done: int = 0
) -> Callable[[], None]:
    frames = count(done + 1)
    return lambda: progress(stage, next(frames), total) if progress else None
