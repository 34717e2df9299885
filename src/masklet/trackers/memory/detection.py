"""Running the detector on a window's frames: ahead of the tracker, and on tiles where objects are small."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np

from masklet.config import TrackingConfig
from masklet.errors import MaskletError
from masklet.models.protocols import Detector, batch_size_of, detect
from masklet.models.tiling import Tiling
from masklet.settings import MAX_IN_FRAME
from masklet.structures.boxes import repeated_boxes
from masklet.structures.detections import STRONG, Detections
from masklet.structures.frames import DecodedFrame, Window
from masklet.trackers.memory.active_track import ActiveTrack

_WEAK = 0.06  # a less confident detection is noise
_REPEAT_IOU = 0.85


class Preview(NamedTuple):
    """A frame on which the detector was started before its window was whole."""

    frame: DecodedFrame
    detections: Future[list[Detections]]


class WindowDetector:
    """Gives the detections of any frame of a window, and works in the background on those that are `due`.

    A frame of at least twice the size that the detector sees gets a second look. Now and then a survey covers
    all of its tiles, last at `survey_time`. Between surveys, only the tiles that hold a small object get one.
    """

    def __init__(
        self,
        detector: Detector,
        window: Window,
        due: Sequence[int],
        survey_time: float | None,
        config: TrackingConfig,
        background: Executor,
        preview: Preview | None,
    ) -> None:
        self.survey_time = survey_time
        self._detector = detector
        self._frames = {frame.index: frame for frame in window.frames}
        self._due = due
        self._config = config
        self._background = background
        self._coming: dict[int, tuple[Future[list[Detections]], int]] = {}
        if preview and preview.frame is window.frames[0]:
            self._coming[preview.frame.index] = preview.detections, 0
        shape = window.frames[0].image.shape[:2]
        zoom = min(min(shape) // config.size, config.max_tile_zoom)
        self._tiling = Tiling(shape, zoom) if zoom > 1 else None
        self._submit([index for index in due if index not in self._coming])

    def detect(self, index: int, tracks: Sequence[ActiveTrack]) -> Detections:
        """Return a frame's detections that may at least confirm one of the live tracks, one for each box."""
        later = [each for each in self._due if each > index]
        self._submit([index, *later])
        self._submit(later)
        future, place = self._coming[index]
        found = self._look_closer(self._frames[index], future.result()[place], tracks)
        found = found[found.confidences >= _WEAK]
        found = found[~repeated_boxes(found.boxes, _REPEAT_IOU)]
        if (count := np.count_nonzero(found.confidences >= STRONG)) > MAX_IN_FRAME:
            raise MaskletError(f"a frame shows {count} objects, above the limit of {MAX_IN_FRAME}")
        return found

    def _submit(self, indices: Sequence[int]) -> None:
        """Start a batch that begins with the first of some frames, unless that one is under way."""
        if indices and indices[0] not in self._coming:
            batch = [index for index in indices if index not in self._coming][: batch_size_of(self._detector)]
            future = self._background.submit(detect, self._detector, [self._frames[i].image for i in batch])
            self._coming |= {index: (future, place) for place, index in enumerate(batch)}

    def _look_closer(
        self, frame: DecodedFrame, found: Detections, tracks: Sequence[ActiveTrack]
    ) -> Detections:
        if not self._tiling:
            return found
        if self.survey_time is None or frame.time - self.survey_time >= self._config.survey_gap_seconds:
            self.survey_time, tiles = frame.time, self._tiling.tiles
        else:
            expected = [track.motion.predict(frame.time) for track in tracks]
            boxes = np.vstack([*expected, found.boxes[found.confidences >= STRONG]])
            tiles = self._tiling.tiles_with(boxes)
        return self._tiling.look_closer(self._detector, frame.image, found, tiles)
