"""Dense and sparse sampling of clips (Table 4), and keyframes. A clip is a list of frame indices."""

import math
from collections.abc import Callable, Iterator, Sequence

SPARSE_STRIDE = 4


def dense(frames: Sequence[int], clip_length: int, overlap: int) -> Iterator[list[int]]:
    """Yield overlapping clips of some frames, in their order.

    The last clip ends with the last frame. If there are too few for a clip, the first is repeated.
    """
    for start in [*range(0, len(frames) - clip_length, clip_length - overlap), len(frames) - clip_length]:
        yield [frames[max(start + offset, 0)] for offset in range(clip_length)]


def sparse(frames: Sequence[int], clip_length: int) -> Iterator[list[int]]:
    """Yield clips as Temporal Segment Networks do: cut a span into segments, and take a frame of each.

    Successive clips take successive frames, until the span is covered. Consecutive spans share a frame.
    """
    span = SPARSE_STRIDE * clip_length
    for start in range(0, max(len(frames) - 1, 1), span - 1):
        count = min(span, len(frames) - start)
        stride = math.ceil(count / clip_length)
        for phase in range(stride):
            yield [frames[start + min(phase + stride * part, count - 1)] for part in range(clip_length)]


def keyframes(frames: Sequence[int], calm_until: Callable[[int], int]) -> list[int]:
    """Return the first and the last of consecutive frames, and between them those of one sparse phase.

    The frames in which nothing changes are passed over.
    """
    chosen = [frames[0]]
    while (here := chosen[-1]) < frames[-1]:
        chosen.append(min(max(here + SPARSE_STRIDE, calm_until(here)), frames[-1]))
    return chosen
