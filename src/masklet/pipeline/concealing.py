"""From each frame's detections to the pixels that are hidden: wider than they are, and for longer."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from masklet.flow import Flow, thumbnail
from masklet.masks import Bools, Mask
from masklet.pictures import Picture, crop
from masklet.video import split_windows
from masklet.windows import Still

_MARGIN = 0.08, 0.012  # of an object's size, plus of the frame's short side
_BRIDGE_SECONDS, _BRIDGE_FRAMES = 0.5, 2  # a lost mask is carried for the longer of the two, both ways
_EXPOSED = 0.03  # a carried mask is lost if this much of it is not hidden anyway
_STRAY = 0.15  # if this much of a spared object's detection lies beside it, that may be somebody else
_FLOW_PIXELS = 180 * 320


class Found(NamedTuple):
    """In one frame: what may have to be hidden, and the objects that the user spares."""

    masks: Sequence[Mask]
    spared: Sequence[Mask]


@dataclass(frozen=True)
class _Scene:
    index: int
    time: float
    thumbnail: Picture
    masks: list[Mask]
    grown: list[Mask]
    spared: Sequence[Mask]


def hidden_pixels(stills: Iterable[Still], found: Iterator[Found], shape: tuple[int, int]) -> Iterator[Bools]:
    """A map for each frame. It holds the thumbnails of three windows."""
    small = (replace(still, picture=thumbnail(still.picture, _FLOW_PIXELS)) for still in stills)
    windows = (
        (window.shot, [_scene(still, next(found)) for still in window.stills])
        for window in split_windows(small)
    )
    before: list[_Scene] = []
    for (shot, scenes), (next_shot, after) in pairwise(chain(windows, [(-1, [])])):
        ahead = [scene for scene in after if next_shot == shot and _is_near(scenes[-1], scene)]
        forwards = _lost([*before, *scenes])[len(before) :]
        backwards = _lost([*scenes, *ahead][::-1])[len(ahead) :][::-1]
        for scene, *lost in zip(scenes, forwards, backwards, strict=True):
            hidden = np.zeros(shape, bool)
            _paint(hidden, [*scene.grown, *map(_grown, chain(*lost))], True)
            _paint(hidden, scene.spared, False)
            _paint(hidden, scene.masks, True)
            yield hidden
        before = [scene for scene in scenes if next_shot == shot and _is_near(scene, after[0])]


def _scene(still: Still, found: Found) -> _Scene:
    masks = list(found.masks)
    for spared in found.spared:
        around, others = _grown(spared, 0.5), []
        for mask in masks:
            rest = mask.without(around)
            if rest.area >= _STRAY * mask.area:
                others.append(rest if mask.intersection(spared) > 0.7 * spared.area else mask)
        masks = others
    return _Scene(still.index, still.time, still.picture, masks, list(map(_grown, masks)), found.spared)


def _is_near(one: _Scene, other: _Scene) -> bool:
    return abs(one.time - other.time) <= _BRIDGE_SECONDS or abs(one.index - other.index) <= _BRIDGE_FRAMES


def _lost(scenes: Sequence[_Scene]) -> list[list[Mask]]:
    """For each scene: where flow takes the masks of those before it that nothing there accounts for."""
    carried: list[tuple[Mask, _Scene]] = []
    lost: list[list[Mask]] = [[]]
    for earlier, scene in pairwise(scenes):
        moving = [*((mask, earlier) for mask in earlier.masks), *carried]
        flow, covered, carried = (
            moving and Flow.between(earlier.thumbnail, scene.thumbnail),
            list(scene.grown),
            [],
        )
        for mask, origin in moving:
            if flow and _is_near(origin, scene):
                exposed = mask = warped if (warped := flow.warp(mask)).area else mask
                for other in covered:
                    exposed = exposed.without(other)
                if exposed.area > _EXPOSED * mask.area:
                    carried.append((mask, origin))
                    covered.append(_grown(mask, 0.5))
        lost.append([mask for mask, _ in carried])
    return lost


def _grown(mask: Mask, share: float = 1.0) -> Mask:
    return mask.grown(share * max(_MARGIN[0] * mask.area**0.5 + _MARGIN[1] * min(mask.frame_shape), 3))


def _paint(canvas: Bools, masks: Iterable[Mask], value: bool) -> None:
    for mask in masks:
        crop(canvas, mask.box)[mask.patch] = value
