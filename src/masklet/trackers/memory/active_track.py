"""What the memory tracker knows of one object: its memories, its motion, and the detector's word on it."""

import base64
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.numpy

from masklet.config import TrackingConfig
from masklet.ops.colour import colour_histograms, histogram_vector, is_grey
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_around, box_centre, box_size
from masklet.structures.frames import DecodedFrame
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask, Rle
from masklet.trackers.memory.motion import Motion

_COLOUR_RATE = 0.1
_MIN_COLOUR_SIMILARITY = 0.8


@dataclass(frozen=True)
class ActiveTrack:
    """An object as it was in the last frame that showed it."""

    id: int
    frame: int
    mask: Mask
    quality: float
    """How well it was held, from 0 to 1."""
    motion: Motion
    memories: tuple[FloatArray, ...]
    """The anchor, which is of a frame in which it was prompted, and then later ones, the latest first."""
    memory_time: float
    """When the latest memory last made room for a newer one."""
    class_scores: FloatArray
    """The sum over its detections. For an object that the user boxed, it only says which are its kin."""
    colours: FloatArray = field(default_factory=lambda: np.zeros(1, np.float32))
    """A running mean of its colour histograms."""
    extent: FloatArray = field(default_factory=lambda: np.zeros(2))
    """The width and height that it had lately, before any part of it was hidden."""
    confidence: float = 1.0
    """A running mean of the detector's confidence."""
    num_detections: int = 0
    credit_seconds: float = 0.0
    """For how much longer it may go without a detection."""
    is_anchored: bool = True
    """Whether its latest memory is the anchor."""
    is_hidden: bool = False
    """Whether it was looked for since, and not found."""

    @classmethod
    def expected_in(
        cls, frame: DecodedFrame, id: int, box: FloatArray, class_scores: FloatArray
    ) -> "ActiveTrack":
        """Return a new track, which has no mask and no memory yet."""
        empty = Mask(np.zeros((0, 0), bool), 0, 0, frame.image.shape[:2])
        return cls(id, frame.index, empty, 0.0, Motion.at_rest(box, frame.time), (), frame.time, class_scores)

    @property
    def latest_memory(self) -> FloatArray:
        return self.memories[0 if self.is_anchored else 1]

    @property
    def score(self) -> float:
        """The confidence that its mask is of an object: the detector's, times how well it was held."""
        return self.confidence * self.quality

    def is_kin(self, other: "ActiveTrack") -> bool:
        return same_kind(self.class_scores, other.class_scores)

    def looks_like(self, image: RgbImage, mask: Mask) -> bool:
        """Return whether a mask has about its colours. On grey footage, any mask has."""
        if is_grey(image):
            return True
        similarity = histogram_vector(self.colours) @ histogram_vector(colour_histograms(image, mask).sum(0))
        return bool(similarity >= _MIN_COLOUR_SIMILARITY)

    def has_expired(self, time: float, config: TrackingConfig) -> bool:
        """Return whether it has gone undetected or hidden for too long, or has left the frame."""
        if not self.is_hidden:
            return self.credit_seconds < 0
        height, width = self.mask.frame_shape
        x, y = box_centre(self.motion.predict(time))
        has_left = not (0 <= x <= width and 0 <= y <= height)
        return has_left or time - self.motion.time >= min(config.max_hidden_seconds, self.credit_seconds)

    def search_region(self, time: float, config: TrackingConfig) -> FloatArray:
        """Return the box in which to look for the object at a time."""
        seconds, expected = abs(time - self.motion.time), self.motion.predict(time)
        context, travel = config.context, seconds * abs(self.motion.velocity) / 2
        if self.is_hidden:  # it may as well have stopped or turned
            context, travel = context + config.search_growth_per_second * seconds, 2 * travel
        margin = travel + (self.extent - self.motion.size).clip(0)
        return with_context(expected, context) + np.concatenate([-margin, margin])

    def seen(self, frame: DecodedFrame, mask: Mask, quality: float, config: TrackingConfig) -> "ActiveTrack":
        """Return the track with its mask in a new frame."""
        motion = self.motion.update(np.array(mask.main_box(), float), frame.time, config.velocity_seconds)
        colours = (1 - _COLOUR_RATE) * self.colours + quality * colour_histograms(frame.image, mask).sum(0)
        kept = config.extent_seconds / (config.extent_seconds + abs(frame.time - self.motion.time) + 1e-9)
        return replace(
            self,
            extent=motion.size + kept * (self.extent - motion.size).clip(0),
            frame=frame.index,
            colours=colours,
            mask=mask,
            quality=quality,
            motion=motion,
            is_hidden=False,
        )

    def remembering(self, memory: FloatArray, is_anchor: bool, config: TrackingConfig) -> "ActiveTrack":
        """Add a memory of the latest frame. Older ones are kept apart in time, so that they differ."""
        if is_anchor:
            return replace(self, memories=(memory, *self.memories[1:]), is_anchored=True)
        anchor, *recent = self.memories
        if abs(self.motion.time - self.memory_time) < config.velocity_seconds:
            return replace(self, memories=(anchor, memory, *recent[1:]), is_anchored=False)
        memories = (anchor, memory, *recent)[: config.num_memories]
        return replace(self, memories=memories, memory_time=self.motion.time, is_anchored=False)

    def to_json(self) -> str:
        fields = vars(self) | {f"motion.{name}": value for name, value in vars(self.motion).items()}
        fields |= {f"memory.{rank:03}": memory for rank, memory in enumerate(self.memories)}
        fields |= {"mask": self.mask.encode().runs(), "frame_shape": self.mask.frame_shape}
        del fields["motion"], fields["memories"]
        arrays = {name: np.array(value) for name, value in fields.items()}
        return base64.b64encode(safetensors.numpy.save(arrays)).decode()

    @classmethod
    def from_json(cls, text: str) -> "ActiveTrack":
        arrays = safetensors.numpy.load(base64.b64decode(text))
        fields: dict[str, Any] = {name: each if each.ndim else each.item() for name, each in arrays.items()}

        def take(prefix: str) -> dict[str, Any]:
            names = sorted(name for name in fields if name.startswith(prefix))
            return {name.removeprefix(prefix): fields.pop(name) for name in names}

        mask = Rle.from_runs(fields.pop("mask"), *fields.pop("frame_shape").tolist()).decode()
        motion, memories = Motion(**take("motion.")), tuple(take("memory.").values())
        return cls(mask=mask, motion=motion, memories=memories, **fields)


def with_context(box: FloatArray, share: float) -> FloatArray:
    """Return a box with a margin on each side: a share of the square root of its area."""
    return box_around(box_centre(box), box_size(box) + 2 * share * box_size(box).prod() ** 0.5)


def same_kind(scores: FloatArray, others: FloatArray) -> bool:
    """Return whether the detector takes two things for the same class, more or less."""
    return bool(np.minimum(scores / scores.sum(), others / others.sum()).sum() > 0.25)
