"""Which frames make up each clip (Table 4). Frames go by their place in a window."""

from collections.abc import Iterator

SPARSE_STRIDE = 4


def dense(count: int, length: int, overlap: int) -> Iterator[list[int]]:
    """Runs of frames that overlap. The last ends with the window, and repeats its first frame if it must."""
    for start in [*range(0, count - length, length - overlap), count - length]:
        yield [max(start + offset, 0) for offset in range(length)]


def sparse(count: int, length: int) -> Iterator[list[int]]:
    """As Temporal Segment Networks do: a stretch is cut into segments, and a clip takes a frame of each.

    Successive clips take successive frames, until the stretch is covered. Stretches share a frame.
    """
    span = SPARSE_STRIDE * length
    for start in range(0, max(count - 1, 1), span - 1):
        frames = min(span, count - start)
        stride = -(-frames // length)
        for phase in range(stride):
            yield [start + min(phase + stride * segment, frames - 1) for segment in range(length)]
