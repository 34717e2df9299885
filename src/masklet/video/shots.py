"""Detect shot boundaries, and split a video into bounded windows that never span one."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from masklet.ops.optical_flow import Flow, thumbnail
from masklet.structures.arrays import FloatArray
from masklet.structures.frames import DecodedFrame, Window, frame_stride
from masklet.structures.images import RgbImage

WINDOW_FRAMES = 48
LEAD_IN_FRAMES = 8
"""This many frames before a window decide whether a cut lies at its start."""

_THUMBNAIL_PIXELS = 10_000
_NOISE_VARIANCE = 3.0  # in grey levels squared; fainter detail hardly counts
_EXPOSED_LEVELS = (30, 225)  # of the mean grey
# Normalised detail has an energy of about 1 where there is texture.
_MIN_ENERGY = 0.02
_MIN_CLIPPED_ENERGY = 0.15
_MIN_CUT_DIFFERENCE = 5.0  # in grey levels; less is an object that jumps on a plain background
_MATCH_SIMILARITY = 0.6
_CHANCE_SIMILARITY = 0.2  # of unrelated frames
_MAX_CHANCE_SIMILARITY = 0.5
# Across a cut the similarity is below this, and below this fraction of what it was just before.
_CUT_SIMILARITY = 0.32
_CUT_RATIO = 0.6
_BAR_LEVEL = 0.08  # of the brightest pixel
_BAR_MARGIN_PIXELS = 5  # as far as an edge shows in the detail


def split_windows(
    frames: Iterable[DecodedFrame],
    max_frames: int = WINDOW_FRAMES,
    max_bytes: int = 2**29,
    first: int = 0,
    shot: int = 0,
) -> Iterator[Window]:
    """Yield windows of at most `max_frames` frames and about `max_bytes` bytes, each within one shot.

    At high frame rates `max_frames` grows by the `frame_stride`, so that a window lasts about as long.

    The same video always gives the same windows, which is what lets a run resume. To go on from a window's
    `first` frame, give the `LEAD_IN_FRAMES` frames before it too, and the `shot` of the last.
    """
    cuts = _CutDetector()
    pending: list[DecodedFrame] = []
    before = None
    for frame in frames:
        if frame.index < first:
            if frame.index >= first - LEAD_IN_FRAMES:
                cuts.update(frame.image)
                before = frame
            continue
        if cuts.update(frame.image):
            if pending:
                yield Window(pending, shot, before)
            pending = []
            shot += 1
            before = None
        pending.append(frame)
        is_full = len(pending) >= max_frames * frame_stride(pending)
        if frame.latest or is_full or (len(pending) + 1) * frame.image.nbytes > max_bytes:
            yield Window(pending, shot, before)
            pending = []
            before = frame
    if pending:
        yield Window(pending, shot, before)


@dataclass(frozen=True, eq=False)
class _Structure:
    """A frame's structure: what remains of its thumbnail without colour, brightness and local contrast."""

    grey: FloatArray
    detail: FloatArray
    """The band-passed image, contrast-normalised. It is near 0 where the image is flat or saturated."""

    @classmethod
    def of(cls, image: RgbImage) -> "_Structure":
        grey = cv2.transform(thumbnail(image, _THUMBNAIL_PIXELS).astype(np.float32), np.full((1, 3), 1 / 3))
        band = np.subtract(cv2.GaussianBlur(grey, (0, 0), 0.8), cv2.GaussianBlur(grey, (0, 0), 3))
        return cls(np.asarray(grey, np.float32), _normalise_contrast(band, 11))

    @property
    def is_blank(self) -> bool:
        """Whether the frame has too little detail to be compared with another.

        A frame near black or white needs more, since clipping distorts what it leaves. In a well exposed
        one a little is enough, such as a bird in the sky.
        """
        is_exposed = _EXPOSED_LEVELS[0] < self.grey.mean() < _EXPOSED_LEVELS[1]
        return bool(np.square(self.detail).mean() < (_MIN_ENERGY if is_exposed else _MIN_CLIPPED_ENERGY))

    def flow_input(self) -> RgbImage:
        """Return a contrast-normalised image with the coarse shapes that flow needs for fast motion."""
        normalised = _normalise_contrast(self.grey - _local_mean(self.grey, 31), 31)
        return np.dstack([(128 + 50 * normalised).clip(0, 255).astype(np.uint8)] * 3)


class _CutDetector:
    """Detects hard cuts: sudden losses of structure that motion doesn't explain.

    A change of light keeps the structure, and steady change, as in a time-lapse, is no cut either. A blank
    frame is no evidence, so the next is compared with the last one that had detail. Nothing is remembered for
    more than `LEAD_IN_FRAMES` frames.
    """

    def __init__(self) -> None:
        # For each frame that isn't blank: its structure, and its similarity to the last such frame.
        self._recent: deque[tuple[_Structure, float] | None] = deque(maxlen=LEAD_IN_FRAMES)

    def update(self, image: RgbImage) -> bool:
        """Take the next image, and return whether it starts a new shot."""
        current = _Structure.of(image)
        if current.is_blank:
            self._recent.append(None)
            return False
        earlier = [entry for entry in self._recent if entry]
        similarity = _similarity(earlier[-1][0], current) if earlier else 1.0
        self._recent.append((current, similarity))
        # The oldest similarity depends on a forgotten frame. Two count, so that a cut can follow a cut.
        usual = max((value for _, value in earlier[1:][-2:]), default=1.0)
        return similarity < min(_CUT_SIMILARITY, _CUT_RATIO * usual)


def _similarity(previous: _Structure, current: _Structure) -> float:
    """Return how alike two frames' structures are: near 1 within a shot, and near 0.2 across a cut.

    Flow can bend one smooth texture into another. So a doubtful match is discounted by how far the previous
    frame, turned upside down, matches better than is usual by chance.
    """
    if cv2.absdiff(previous.grey, current.grey).mean() < _MIN_CUT_DIFFERENCE:
        return 1.0
    similarity = _aligned_correlation(previous, current)
    if _CUT_SIMILARITY <= similarity < _MAX_CHANCE_SIMILARITY:
        turned = _Structure(previous.grey[::-1, ::-1].copy(), previous.detail[::-1, ::-1].copy())
        similarity -= max(_aligned_correlation(turned, current) - _CHANCE_SIMILARITY, 0)
    return similarity


def _aligned_correlation(previous: _Structure, current: _Structure) -> float:
    """Return the correlation of two frames' detail, trying dearer alignments only while they don't match."""
    picture = _inside_bars(np.maximum(previous.grey, current.grey))

    def correlation(warped: FloatArray) -> float:
        return _local_correlation(warped[picture], current.detail[picture])

    best = correlation(previous.detail)
    if best < _MATCH_SIMILARITY:
        source, target = previous.flow_input(), current.flow_input()
        best = max(best, correlation(Flow.between(source, target).warp_thumbnail(previous.detail)))
    if best < _MATCH_SIMILARITY:  # a pan may outrun the flow, so the global shift is taken out first
        shift = _global_shift(previous.detail, current.detail)
        source, detail = np.roll(source, shift, (0, 1)), np.roll(previous.detail, shift, (0, 1))
        best = max(best, correlation(Flow.between(source, target).warp_thumbnail(detail)))
    return best


def _global_shift(source: FloatArray, target: FloatArray) -> tuple[int, int]:
    """Return the rows and columns by which to roll `source`, so that it best matches `target`."""
    correlation = np.fft.irfft2(np.fft.rfft2(target) * np.fft.rfft2(source).conj(), source.shape)
    return divmod(int(correlation.argmax()), source.shape[1])


def _inside_bars(grey: FloatArray) -> tuple[slice, slice]:
    """Return the rows and columns clear of any black bars, whose edges would match across a cut."""

    def lit_span(brightest: FloatArray) -> slice:
        lit = np.flatnonzero(brightest > _BAR_LEVEL * brightest.max())
        start, stop = lit[0], lit[-1] + 1
        if stop - start < 4 * _BAR_MARGIN_PIXELS:
            return slice(None)
        return slice(
            start + _BAR_MARGIN_PIXELS if start else None,
            stop - _BAR_MARGIN_PIXELS if stop < len(brightest) else None,
        )

    return lit_span(grey.max(1)), lit_span(grey.max(0))


def _local_correlation(a: FloatArray, b: FloatArray) -> float:
    """Return the mean normalised cross-correlation of patches, weighted by the detail that both have."""
    weights = np.sqrt((_local_mean(a * a, 15) * _local_mean(b * b, 15)).clip(0))
    return float(_local_mean(a * b, 15).sum() / max(weights.sum(), 1e-6))


def _normalise_contrast(detail: FloatArray, side: int) -> FloatArray:
    """Divide a zero-mean image by its local standard deviation, without amplifying noise."""
    return np.asarray(detail / np.sqrt(_local_mean(detail * detail, side) + _NOISE_VARIANCE), np.float32)


def _local_mean(image: FloatArray, side: int) -> FloatArray:
    return np.asarray(cv2.blur(image, (side, side)), np.float32)
