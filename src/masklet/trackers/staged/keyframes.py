"""Which frames need the detector, and running it on them ahead of time."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future

import numpy as np

from masklet.models.candidates import mask_boxes
from masklet.models.protocols import Detector, batch_size_of, detect
from masklet.settings import Preset
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_ious
from masklet.structures.detections import Detections
from masklet.structures.masks import Mask
from masklet.trackers.staged.matching import ActiveTrack
from masklet.trackers.staged.motion import WindowMotion
from masklet.trackers.staged.proposals import SURE, WEAK, main_boxes

_SAME_PLACE = 0.4  # box IoU
_SURPRISING = 0.25  # share of a box
# Two keyframes in this long are enough to tell a brief visit from a ghost. Only large objects get more.
_ANY_SIZE_SECONDS, _LARGE = 0.3, 0.15


class KeyframeScheduler:
    """Chooses a window's keyframes, and runs the detector on them in `executor`."""

    def __init__(self, detector: Detector, motion: WindowMotion, preset: Preset, executor: Executor) -> None:
        self._detector = detector
        self._motion = motion
        self._preset = preset
        self._executor = executor
        self._end = max(motion.frames)
        self._coming: dict[int, tuple[Future[list[Detections]], int]] = {}

    def furthest(self, here: int) -> int:
        """The last frame that the next keyframe may be, if anything changes after this one."""
        later = range(here + 1, self._end + 1)
        within = (
            index
            for index in later
            if self._motion.seconds(here, index) <= self._preset.max_keyframe_gap_seconds
        )
        return max(within, default=min(here + 1, self._end))

    def calm_until(self, here: int, tracks: Sequence[ActiveTrack]) -> int:
        """The last frame that the detector can skip for showing nothing new."""
        if not self._preset.max_keyframe_gap_seconds:
            return here
        return self._motion.calm_until(here, self._end, [track.mask for track in tracks])

    def prepare(self, index: int) -> None:
        """Start the detector on a frame and, to fill its batch, on the likely keyframes after it."""
        batch: list[int] = []
        while len(batch) < batch_size_of(self._detector) and index not in self._coming and index not in batch:
            batch.append(index)
            index = self.furthest(index)
        if batch:
            future = self._executor.submit(
                detect, self._detector, [self._motion.frames[i].image for i in batch]
            )
            self._coming |= {index: (future, place) for place, index in enumerate(batch)}

    def detections(self, index: int) -> Detections:
        self.prepare(index)
        future, place = self._coming[index]
        return future.result()[place]

    def unexplained(
        self, here: int, aim: int, tracks: Sequence[ActiveTrack], expected: Sequence[Mask]
    ) -> bool:
        """Whether a keyframe is needed between two, since an object has come, gone or outrun the flow.

        A box that the detector only now sees, or now misses, is no such event if its pixels are as they were.
        """
        brief = self._motion.seconds(here, aim) <= _ANY_SIZE_SECONDS
        if aim - here <= (self._preset.min_keyframe_gap_frames if brief else 1):
            return False
        found = self.detections(aim)
        found = found[found.confidences >= WEAK]
        image = self._motion.frames[aim].image
        followed = np.array([f.has_colours(image, m) for f, m in zip(tracks, expected, strict=True)], bool)
        met = (box_ious(main_boxes(expected), found.boxes) > _SAME_PLACE) & followed[:, None]
        come = found.boxes[(found.confidences >= SURE) & ~met.any(0)]
        gone = [f.mask for f, row in zip(tracks, met, strict=True) if f.confidence >= SURE and not row.any()]
        return self._surprising(here, aim, come) or self._surprising(aim, here, mask_boxes(gone))

    def _surprising(self, source: int, target: int, boxes: FloatArray) -> bool:
        motion = self._motion
        if abs(motion.seconds(source, target)) <= _ANY_SIZE_SECONDS:
            side = _LARGE * min(motion.frames[target].image.shape[:2])
            boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).prod(1) >= side**2]
        return any(share > _SURPRISING for share in motion.surprises(source, target, boxes))
