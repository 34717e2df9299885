"""Running the detector on a window's frames: ahead of the tracker, and on tiles where objects are small."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np

from masklet.config import TrackingConfig
from masklet.errors import MaskletError
from masklet.models.protocols import Detector, SavedDetections, batch_size_of, detect
from masklet.models.tiling import Tiling
from masklet.settings import MAX_IN_FRAME
from masklet.structures.boxes import repeated_boxes
from masklet.structures.detections import STRONG, Detections
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.masks import Mask
from masklet.structures.region import Region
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
    No tile is looked at that lies outside `area`.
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
        area: Mask | None,
    ) -> None:
        self.survey_time = survey_time
        self._detector = detector
        self._due = due
        self._frames = {frame.index: frame for frame in window.frames}
        self._config = config
        self._background = background
        self._area = area
        self._coming: dict[int, tuple[Future[list[Detections]], int]] = {}
        if preview and preview.frame is window.frames[0]:
            self._coming[preview.frame.index] = preview.detections, 0
        shape = window.frames[0].image.shape[:2]
        zoom = min(min(shape) // config.size, config.max_tile_zoom)
        has_tiles = zoom > 1 and not getattr(detector, "sees_whole_frames", False)
        self._tiling = Tiling(shape, zoom) if has_tiles else None
        self._submit([index for index in due if index not in self._coming])

    def detect(self, frame: DecodedFrame, tracks: Sequence[ActiveTrack]) -> Detections:
        """Return a frame's detections, with a closer look at the small ones of the live tracks."""
        later = [each for each in self._due if each > frame.index]
        self._submit([frame.index, *later])
        self._submit(later)
        future, place = self._coming[frame.index]
        return self._look_closer(frame, future.result()[place], tracks)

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
        tiles = [tile for tile in tiles if not self._area or self._area.crop_to(tile).any()]
        return self._tiling.look_closer(self._detector, frame.image, found, tiles)


class SavedWindowDetector(NamedTuple):
    """Does what `WindowDetector` does, with detections that were made beforehand."""

    saved: SavedDetections
    survey_time: None = None

    def detect(self, frame: DecodedFrame, tracks: Sequence[ActiveTrack]) -> Detections:
        return self.saved.in_frame(frame).normalized(*frame.image.shape[:2])


def usable(found: Detections, frame: DecodedFrame, region: Region | None) -> Detections:
    """Return the detections in a region that may at least confirm a track, one for each box."""
    found = found[found.confidences >= _WEAK]
    found = found[region.holds(found.boxes, frame)] if region else found
    found = found[~repeated_boxes(found.boxes, _REPEAT_IOU)]
    if (count := np.count_nonzero(found.confidences >= STRONG)) > MAX_IN_FRAME:
        raise MaskletError(f"a frame shows {count} objects, above the limit of {MAX_IN_FRAME}")
    return found
