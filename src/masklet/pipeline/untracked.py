"""Noticing that something keeps moving in front of a fixed camera, and got no track."""

from typing import NamedTuple

import cv2
import numpy as np

from masklet.ops.optical_flow import thumbnail
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_centre, box_ious, box_size
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.tracks import Tracks

_GAP_FRAMES = 6
_MAX_SAMPLES = 40
_MIN_MOVEMENTS = 4
_THUMBNAIL_PIXELS = 400 * 400
_CHANGE_LEVELS = 20
_MAX_CHANGED_SHARE = 0.03  # of the picture; with more, the camera moves or the scene is busy
_MAX_AREA_RATIO = 50  # a track that is so much larger, as an arena is, is not what moved
_MIN_UNTRACKED_SHARE = 0.6


class _Movement(NamedTuple):
    frame: int
    box: FloatArray
    """Around the largest change since an earlier frame, in shares of the frame."""


class MovementLog:
    """Notes where the picture changes most, in the first few dozen samples in which it changes at all."""

    def __init__(self) -> None:
        self._movements: list[_Movement] = []
        self._num_busy = 0

    def watch(self, window: Window) -> None:
        frames = [frame for frame in (window.before, *window.frames) if frame][::_GAP_FRAMES]
        if self._num_busy + len(self._movements) < _MAX_SAMPLES and self._num_busy <= 2 * _MIN_MOVEMENTS:
            pictures = list(map(_grey_thumbnail, frames))
            for frame, before, after in zip(frames[1:], pictures, pictures[1:], strict=False):
                self._compare(frame.index, before, after)

    def has_untracked(self, tracks: Tracks) -> bool:
        """Return whether most movements are no track's, and get about, as a flag or a screen does not."""
        if len(self._movements) < max(_MIN_MOVEMENTS, 4 * self._num_busy):
            return False
        boxes = np.array([each.box for each in self._movements if not _is_tracked(each, tracks)])
        if len(boxes) < _MIN_UNTRACKED_SHARE * len(self._movements):
            return False
        return bool(np.ptp(box_centre(boxes), axis=0).max() > np.median(box_size(boxes).max(axis=1)))

    def _compare(self, index: int, before: FloatArray, after: FloatArray) -> None:
        changed = (cv2.blur(abs(after - before), (2, 2)) > _CHANGE_LEVELS).view(np.uint8)
        if changed.mean() > _MAX_CHANGED_SHARE:
            self._num_busy += 1
        elif changed.any():
            stats = cv2.connectedComponentsWithStats(cv2.dilate(changed, np.ones((5, 5), np.uint8)))[2][1:]
            x, y, width, height, _ = stats[stats[:, cv2.CC_STAT_AREA].argmax()]
            box = np.array([x, y, x + width, y + height]) / np.tile(changed.shape[::-1], 2)
            self._movements.append(_Movement(index, box))


def _grey_thumbnail(frame: DecodedFrame) -> FloatArray:
    return cv2.cvtColor(thumbnail(frame.image, _THUMBNAIL_PIXELS), cv2.COLOR_RGB2GRAY).astype(np.float32)


def _is_tracked(movement: _Movement, tracks: Tracks) -> bool:
    """Return whether a movement touches the box of a person, or of any other track that is not far larger."""
    frame = next(tracks.frames(movement.frame))
    boxes = frame.boxes / np.tile([tracks.video.width, tracks.video.height], 2)
    is_its_size = box_size(boxes).prod(axis=1) <= _MAX_AREA_RATIO * box_size(movement.box).prod()
    is_person = np.array([track.label == "person" for track in frame.tracks], bool)
    return bool(box_ious(movement.box[None], boxes[is_its_size | is_person]).any())
