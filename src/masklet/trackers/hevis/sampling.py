"""Dense and sparse sampling of clips (Table 4). A clip is a list of frame indices within a window."""

import math
from collections.abc import Iterator

SPARSE_STRIDE = 4


def dense(num_frames: int, clip_length: int, overlap: int) -> Iterator[list[int]]:
    """Yield overlapping clips of consecutive frames.

    The last clip ends with the window. If the window is shorter than a clip, its first frame is repeated.
    """
    for start in [*range(0, num_frames - clip_length, clip_length - overlap), num_frames - clip_length]:
        yield [max(start + offset, 0) for offset in range(clip_length)]


def sparse(num_frames: int, clip_length: int) -> Iterator[list[int]]:
    """Yield clips as Temporal Segment Networks do: cut a span into segments, and take a frame of each.

    Successive clips take successive frames, until the span is covered. Consecutive spans share a frame.
    """
    span = SPARSE_STRIDE * clip_length
    for start in range(0, max(num_frames - 1, 1), span - 1):
        frames = min(span, num_frames - start)
        stride = math.ceil(frames / clip_length)
        for phase in range(stride):
            yield [start + min(phase + stride * segment, frames - 1) for segment in range(clip_length)]
