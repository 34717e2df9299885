"""Tracklets from proposals: each mask is warped into the next frame by flow, and matched there by IoU."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from itertools import count

import numpy as np
from scipy.optimize import linear_sum_assignment

from masklet.models import Detector, Segmenter
from masklet.models.protocols import detect_each
from masklet.ops.optical_flow import Flow, thumbnail
from masklet.structures.frames import Window
from masklet.structures.masks import Mask, Rle
from masklet.structures.tracklets import TrackerState, Tracklets
from masklet.trackers.unovost.proposals import propose

MIN_WARPED_IOU = 0.05
_FLOW_PIXELS = 240 * 427


class UnovostTracker:
    """A `Tracker` that detects and segments every frame. A tracklet ends at the first frame that lacks it."""

    def __init__(self, detector: Detector, segmenter: Segmenter) -> None:
        self._detector = detector
        self._segmenter = segmenter
        self.identity = f"{detector.identity}, {segmenter.identity}"

    @property
    def labels(self) -> Sequence[str]:
        return self._detector.labels

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Tracklets, TrackerState]:
        new_ids = count(state["next_id"] if state else 0)
        ends = {id: Rle(*mask).decode() for id, mask in state["ends"]} if state and window.before else {}
        previous = thumbnail((window.before or window.frames[0]).image, _FLOW_PIXELS)
        detections = detect_each(self._detector, [frame.image for frame in window.frames])
        tracklets: Tracklets = {}
        for frame, found in zip(window.frames, detections, strict=True):
            proposals = propose(frame, found, self._segmenter)
            flow = Flow.between(previous, previous := thumbnail(frame.image, _FLOW_PIXELS))
            warped = {id: flow.warp(mask) for id, mask in ends.items()}
            matches = hungarian_match(warped, [proposal.mask for proposal in proposals])
            ends = {}
            for index, proposal in enumerate(proposals):
                id = matches[index] if index in matches else next(new_ids)
                tracklets.setdefault(id, []).append(proposal)
                ends[id] = proposal.mask
            advance()
        encoded = [(id, astuple(mask.encode())) for id, mask in ends.items()]
        return tracklets, {"next_id": next(new_ids), "ends": encoded}


def hungarian_match(warped: Mapping[int, Mask], masks: Sequence[Mask]) -> dict[int, int]:
    """Return the tracklet of each matched mask, by the mask's index, so that the total IoU is highest."""
    ids = list(warped)
    ious = np.reshape([mask.iou(warped[id]) for mask in masks for id in ids], (len(masks), len(ids)))
    pairs = zip(*linear_sum_assignment(ious, maximize=True), strict=True)
    return {int(row): ids[column] for row, column in pairs if ious[row, column] > MIN_WARPED_IOU}
