"""From each frame's detections to the pixels that are hidden: wider than they are, and for longer."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from masklet.ops.optical_flow import Flow, thumbnail
from masklet.structures.arrays import BoolArray
from masklet.structures.frames import DecodedFrame
from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask
from masklet.video import split_windows

_MARGIN = 0.08, 0.012  # of an object's size, plus of the frame's short side
_BRIDGE_SECONDS, _BRIDGE_FRAMES = 0.5, 2  # a lost mask is carried for the longer of the two, both ways
_EXPOSED = 0.03  # a carried mask is lost if this much of it is not hidden anyway
_STRAY = 0.02  # if this much of a spared object's detection lies beside it, that may be somebody else
_FLOW_PIXELS = 180 * 320
_BATCH = 120  # frames: as many as a bridge spans in slow motion


class FrameMasks(NamedTuple):
    """In one frame: what may have to be hidden, and the objects that the user spares."""

    masks: Sequence[Mask]
    spared: Sequence[Mask]


@dataclass(frozen=True)
class _Scene:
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
    """A map for each frame. It holds the thumbnails of three batches."""
    small = (replace(frame, image=thumbnail(frame.image, _FLOW_PIXELS)) for frame in frames)
    windows = split_windows(small)
    every = (_scene(frame, window.shot, next(found)) for window in windows for frame in window.frames)
    batches = iter(lambda: list(islice(every, _BATCH)), [])
    before: list[_Scene] = []
    for scenes, after in pairwise(chain(batches, [[]])):
        ahead = [scene for scene in after if _is_near(scenes[-1], scene)]
        forwards = _lost([*before, *scenes])[len(before) :]
        backwards = _lost([*scenes, *ahead][::-1])[len(ahead) :][::-1]
        for scene, *lost in zip(scenes, forwards, backwards, strict=True):
            hidden = np.zeros(shape, bool)
            _paint(hidden, [*scene.dilated, *map(_dilated, chain(*lost))], True)
            _paint(hidden, scene.spared, False)
            _paint(hidden, scene.masks, True)
            yield hidden
        before = [scene for scene in scenes if after and _is_near(scene, after[0])]


def _scene(frame: DecodedFrame, shot: int, found: FrameMasks) -> _Scene:
    masks = list(found.masks)
    for spared in found.spared:
        around, others = _dilated(spared, 0.25), []
        for mask in masks:
            if mask.intersection(spared) < min(0.5 * mask.area, 0.7 * spared.area):
                others.append(mask)
            elif (rest := mask.without(around)).area >= _STRAY * mask.area:
                others.append(rest)
        masks = others
    return _Scene(frame.index, frame.time, shot, frame.image, masks, list(map(_dilated, masks)), found.spared)


def _is_near(one: _Scene, other: _Scene) -> bool:
    """A frame or two even across a cut, since a flash looks like one, and blinds the detector."""
    close = abs(one.time - other.time) <= _BRIDGE_SECONDS and one.shot == other.shot
    return close or abs(one.index - other.index) <= _BRIDGE_FRAMES


def _lost(scenes: Sequence[_Scene]) -> list[list[Mask]]:
    """For each scene: where flow takes the masks of those before it that nothing there accounts for."""
    carried: list[tuple[Mask, _Scene]] = []
    lost: list[list[Mask]] = [[]]
    for earlier, scene in pairwise(scenes):
        moving = [(mask, earlier) for mask in earlier.masks] + [c for c in carried if _is_near(c[1], scene)]
        if moving and earlier.shot == scene.shot:
            flow = Flow.between(earlier.thumbnail, scene.thumbnail)
            moving = [(warped if (warped := flow.warp(m)).area else m, origin) for m, origin in moving]
        covered, carried = list(scene.dilated), []
        for mask, origin in moving:
            if reduce(Mask.without, covered, mask).area > _EXPOSED * mask.area:
                carried.append((mask, origin))
                covered.append(_dilated(mask, 0.5))
        lost.append([mask for mask, _ in carried])
    return lost


def _dilated(mask: Mask, share: float = 1.0) -> Mask:
    return mask.dilated(share * max(_MARGIN[0] * mask.area**0.5 + _MARGIN[1] * min(mask.frame_shape), 3))


def _paint(canvas: BoolArray, masks: Iterable[Mask], value: bool) -> None:
    for mask in masks:
        crop(canvas, mask.box)[mask.patch] = value
