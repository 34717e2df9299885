"""Predicting where an object's box will be."""

from dataclasses import dataclass, replace

import numpy as np

from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_around, box_centre, box_iou, box_size

_MAX_EXTRAPOLATED_SECONDS = 1.5


@dataclass(frozen=True)
class Motion:
    """A constant-velocity model of an object's box. It runs backwards in time as well as forwards."""

    time: float
    centre: FloatArray
    size: FloatArray
    """The width and height. They shrink slowly, since an object that is partly hidden is no smaller."""
    velocity: FloatArray
    """In pixels a second."""
    reference: FloatArray
    """The box from which the next velocity will be measured."""
    reference_time: float
    is_measured: bool = False
    """Whether the velocity comes from boxes yet."""
    fit: float = 1.0
    """The IoU of the last measured box with the one that was predicted for it."""

    @classmethod
    def at_rest(cls, box: FloatArray, time: float) -> "Motion":
        return cls(time, box_centre(box), box_size(box), np.zeros(2), box, time)

    def predict(self, time: float) -> FloatArray:
        """Return the box that is expected at a time."""
        seconds = np.clip(time - self.time, -_MAX_EXTRAPOLATED_SECONDS, _MAX_EXTRAPOLATED_SECONDS)
        return box_around(self.centre + seconds * self.velocity, self.size)

    def update(self, box: FloatArray, time: float, smoothing_seconds: float) -> "Motion":
        """Take in a measured box."""
        if time == self.time:
            return Motion.at_rest(box, time) if not self.is_measured else self
        shrinking = _gain(time - self.time, smoothing_seconds)
        size = np.maximum(box_size(box), self.size + shrinking * (box_size(box) - self.size))
        motion = replace(
            self, time=time, centre=box_centre(box), size=size, fit=box_iou(box, self.predict(time))
        )
        if abs(seconds := time - self.reference_time) < smoothing_seconds / 2:  # too soon to tell from jitter
            return motion
        # Motion that a change of size explains, as in an occlusion, is left out.
        residual = box_centre(box) - box_centre(self.reference) - seconds * self.velocity
        unexplained = np.sign(residual) * (abs(residual) - abs(box_size(box) - self.size) / 2).clip(0)
        gain = _gain(seconds, smoothing_seconds) if self.is_measured else 1
        velocity = self.velocity + gain * unexplained / seconds
        return replace(motion, velocity=velocity, reference=box, reference_time=time, is_measured=True)


def _gain(seconds: float, smoothing_seconds: float) -> float:
    """Return the weight of a new measurement in a running mean."""
    return abs(seconds) / (abs(seconds) + smoothing_seconds)
