"""Turn each frame's masks into the pixels to hide, dilated in space and propagated in time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from masklet.ops.optical_flow import Flow, thumbnail
from masklet.structures.arrays import BoolArray
from masklet.structures.frames import DecodedFrame
from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask
from masklet.video import split_windows

# A mask is dilated by a fraction of its size plus a fraction of the frame's short side.
_MARGIN_OBJECT_FRACTION = 0.08
_MARGIN_FRAME_FRACTION = 0.012
_MIN_MARGIN_PIXELS = 3
# A lost mask is propagated both ways, for the longer of these two.
_BRIDGE_SECONDS = 0.5
_BRIDGE_FRAMES = 2
_EXPOSED_FRACTION = 0.03  # a propagated mask is lost if this much of it is not hidden anyway
_STRAY_FRACTION = 0.02  # if this much of a spared object's detection is beside it, that may be somebody else
_FLOW_PIXELS = 180 * 320
_BATCH_FRAMES = 120  # as many as a bridge spans in slow motion


class FrameMasks(NamedTuple):
    """The masks of one frame: those that may have to be hidden, and those of objects that the user spares."""

    masks: Sequence[Mask]
    spared: Sequence[Mask]


@dataclass(frozen=True)
class _MaskedFrame:
    index: int
    time: float
    shot: int
    thumbnail: RgbImage
    masks: list[Mask]
    dilated: list[Mask]
    spared: Sequence[Mask]


def hidden_pixels(
    frames: Iterable[DecodedFrame], found: Iterator[FrameMasks], shape: tuple[int, int]
) -> Iterator[BoolArray]:
    """Yield each frame's pixels to hide, as a boolean array of `shape`. `found` has each frame's masks.

    Only the thumbnails of three batches are in memory at a time.
    """
    thumbnails = (replace(frame, image=thumbnail(frame.image, _FLOW_PIXELS)) for frame in frames)
    masked_frames = (
        _masked_frame(frame, window.shot, next(found))
        for window in split_windows(thumbnails)
        for frame in window.frames
    )
    before: list[_MaskedFrame] = []
    batch = list(islice(masked_frames, _BATCH_FRAMES))
    while batch:
        next_batch = list(islice(masked_frames, _BATCH_FRAMES))
        after = [frame for frame in next_batch if _is_near(batch[-1], frame)]
        forwards = _lost_masks([*before, *batch])[len(before) :]
        backwards = _lost_masks([*batch, *after][::-1])[len(after) :][::-1]
        for frame, from_earlier, from_later in zip(batch, forwards, backwards, strict=True):
            hidden = np.zeros(shape, bool)
            _paint(hidden, [*frame.dilated, *map(_dilated, from_earlier + from_later)], True)
            _paint(hidden, frame.spared, False)
            _paint(hidden, frame.masks, True)
            yield hidden
        if next_batch:
            before = [frame for frame in batch if _is_near(frame, next_batch[0])]
        batch = next_batch


def _masked_frame(frame: DecodedFrame, shot: int, found: FrameMasks) -> _MaskedFrame:
    """Collect a frame's masks to hide. A detection of a spared object keeps only what lies beside it."""
    masks = list(found.masks)
    for spared in found.spared:
        around = _dilated(spared, 0.25)
        others = []
        for mask in masks:
            if mask.intersection(spared) < min(0.5 * mask.area, 0.7 * spared.area):
                others.append(mask)
            elif (rest := mask.without(around)).area >= _STRAY_FRACTION * mask.area:
                others.append(rest)
        masks = others
    return _MaskedFrame(
        frame.index, frame.time, shot, frame.image, masks, list(map(_dilated, masks)), found.spared
    )


def _is_near(one: _MaskedFrame, other: _MaskedFrame) -> bool:
    """Return whether a mask may be propagated between two frames.

    It may for a frame or two even across a cut, in case the cut is false and the detector was blinded.
    """
    close = abs(one.time - other.time) <= _BRIDGE_SECONDS and one.shot == other.shot
    return close or abs(one.index - other.index) <= _BRIDGE_FRAMES


def _lost_masks(frames: Sequence[_MaskedFrame]) -> list[list[Mask]]:
    """Return, for each frame, the earlier frames' masks, propagated by flow, that its own don't cover."""
    propagated: list[tuple[Mask, _MaskedFrame]] = []  # each with the frame in which it was detected
    lost: list[list[Mask]] = [[]]
    for previous, frame in pairwise(frames):
        candidates = [(mask, previous) for mask in previous.masks]
        candidates += [(mask, origin) for mask, origin in propagated if _is_near(origin, frame)]
        if candidates and previous.shot == frame.shot:
            flow = Flow.between(previous.thumbnail, frame.thumbnail)
            candidates = [(_propagate(mask, flow), origin) for mask, origin in candidates]
        covered = list(frame.dilated)
        propagated = []
        for mask, origin in candidates:
            if reduce(Mask.without, covered, mask).area > _EXPOSED_FRACTION * mask.area:
                propagated.append((mask, origin))
                covered.append(_dilated(mask, 0.5))
        lost.append([mask for mask, _ in propagated])
    return lost


def _propagate(mask: Mask, flow: Flow) -> Mask:
    """Warp a mask, or leave it where it is if the warp would leave nothing of it."""
    warped = flow.warp(mask)
    return warped if warped.area else mask


def _dilated(mask: Mask, scale: float = 1.0) -> Mask:
    margin = _MARGIN_OBJECT_FRACTION * mask.area**0.5 + _MARGIN_FRAME_FRACTION * min(mask.frame_shape)
    return mask.dilated(scale * max(margin, _MIN_MARGIN_PIXELS))


def _paint(canvas: BoolArray, masks: Iterable[Mask], value: bool) -> None:
    for mask in masks:
        crop(canvas, mask.box)[mask.patch] = value
