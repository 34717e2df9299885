"""Matching tracks to proposals from one frame to the next: UnOVOST's Hungarian matching on warped IoU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from masklet.models import ImageEmbedding
from masklet.ops.colour import colour_histograms, histogram_vector
from masklet.ops.optical_flow import Flow
from masklet.structures.arrays import FloatArray
from masklet.structures.detections import STRONG
from masklet.structures.frames import DecodedFrame
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask, Rle
from masklet.trackers.staged.proposals import SURE, Proposal, main_boxes, remainder, same_kind, segment

MIN_OVERLAP = 0.05
"""UnOVOST's least warped IoU for a link between frames."""
FILL_SECONDS = 1.0
SMALL = 0.08
"""An object whose `side` is less has too few pixels to gain much from being segmented again."""
_MAX_CREDIT = 50


@dataclass(frozen=True)
class ActiveTrack:
    """The growing end of a tracklet."""

    tracklet: int
    mask: Mask
    confidence: float
    """The detector's in this frame: 0 if it missed the object."""
    class_scores: FloatArray
    palette: FloatArray
    """Its colours in its latest detections."""
    seen_time: float
    """When it was last detected."""
    credit: float
    """Earned by strong detections and spent on frames without one, so that a flicker isn't carried far."""

    @classmethod
    def start(cls, tracklet: int, proposal: Proposal, frame: DecodedFrame) -> "ActiveTrack":
        palette = _palette(frame.image, proposal.mask)
        return cls(
            tracklet, proposal.mask, proposal.confidence, proposal.class_scores, palette, frame.time, 1
        )

    @property
    def side(self) -> float:
        """The square root of its share of the frame."""
        return (self.mask.area / (self.mask.frame_shape[0] * self.mask.frame_shape[1])) ** 0.5

    def detected(self, proposal: Proposal, frame: DecodedFrame, frames: int) -> "ActiveTrack":
        """`frames` is how many have passed."""
        earned = 1 if proposal.confidence >= STRONG else proposal.confidence - STRONG
        kept = 0.85 ** min(frames, 4) * (
            min(self.mask.area / proposal.mask.area, 1) if self.mask.is_truncated else 1
        )
        return ActiveTrack(
            self.tracklet,
            proposal.mask,
            proposal.confidence,
            0.8 * self.class_scores + 0.2 * proposal.class_scores,
            kept * self.palette + (1 - kept) * _palette(frame.image, proposal.mask),
            frame.time,
            min(self.credit + frames * earned, _MAX_CREDIT),
        )

    def filled(self, mask: Mask, frames: int) -> "ActiveTrack":
        return replace(self, mask=mask, confidence=0.0, credit=self.credit - frames)

    def expected(self, flow: Flow) -> Mask:
        """Where flow takes its mask; where it was, if flow loses it."""
        warped = flow.warp(self.mask)
        return warped if warped.area else self.mask

    def similarity(self, image: RgbImage, mask: Mask) -> float:
        """How much of its colours a mask has, in [0, 1]."""
        return float(histogram_vector(self.palette) @ histogram_vector(_palette(image, mask)))

    def has_colours(self, image: RgbImage, mask: Mask) -> bool:
        return self.similarity(image, mask) > 0.85

    def may_fill(self, frame: DecodedFrame) -> bool:
        return self.credit >= 1 and abs(frame.time - self.seen_time) <= FILL_SECONDS

    def find(
        self, image: RgbImage, embedding: ImageEmbedding, expected: Mask, others: Sequence[Proposal]
    ) -> Mask | None:
        """Segment where flow expects the object. It is there if shape and colours bear that out."""
        (found,) = segment(embedding, main_boxes([expected]), [expected])
        mask = remainder(found, self.class_scores, others)
        return mask if mask and mask.iou(expected) > 0.5 and self.has_colours(image, mask) else None

    def to_json(self) -> dict[str, Any]:
        rle = self.mask.encode()
        arrays = {"class_scores": self.class_scores.tolist(), "palette": self.palette.tolist()}
        return vars(self) | arrays | {"mask": [rle.counts, rle.height, rle.width]}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "ActiveTrack":
        values: dict[str, Any] = fields | {
            name: np.array(fields[name], np.float32) for name in ("class_scores", "palette")
        }
        values["mask"] = Rle(*fields["mask"]).decode()
        return cls(**values)


def hungarian_match(
    tracks: Sequence[ActiveTrack], expected: Sequence[Mask], proposals: Sequence[Proposal], image: RgbImage
) -> dict[int, int]:
    """Return the index of each matched proposal's track, by the Hungarian algorithm on flow-warped IoU.

    Beyond the paper, a slight overlap must be backed by kind and colour. Otherwise an object that
    vanishes would hand its id to whatever it touched. Between rivals, the established one is favoured.
    """
    weights = np.zeros((len(proposals), len(tracks)))
    for j, proposal in enumerate(proposals):
        for i, (track, warped) in enumerate(zip(tracks, expected, strict=True)):
            if (overlap := warped.iou(proposal.mask)) <= MIN_OVERLAP:
                continue
            similarity = track.similarity(image, proposal.mask)
            kin = same_kind(track.class_scores, proposal.class_scores)
            if track.mask.is_truncated and warped.intersection(proposal.mask) > 0.7 * warped.area:
                part = track.similarity(image, warped)  # the rest of it may only now have come into view
                similarity, kin = max(similarity, part), kin or part > 0.85
            if overlap > 0.5 or similarity > (0.85 if kin else 1.02) - 0.4 * overlap:
                standing = 1 + 0.05 * min(track.credit, 10) + 0.5 * kin
                weights[j, i] = overlap * similarity**2 * standing
    pairs = zip(*linear_sum_assignment(weights, maximize=True), strict=True)
    return {int(j): int(i) for j, i in pairs if weights[j, i]}


def leaps(
    tracks: Mapping[int, tuple[ActiveTrack, Mask]], proposals: Mapping[int, Proposal], image: RgbImage
) -> dict[int, int]:
    """As `hungarian_match`, for what it left over between distant keyframes: objects that outran their flow.

    Such a pair is alike in kind, colour and size, has no rival, and doesn't go against the flow.
    """
    pairs = []
    for i, (track, expected) in tracks.items():
        mask = track.mask
        drift = np.subtract(expected.centroid, mask.centroid)
        for j, proposal in proposals.items():
            jump = np.subtract(proposal.mask.centroid, mask.centroid)
            if (
                min(track.confidence, proposal.confidence) >= SURE
                and min(expected.area, proposal.mask.area) > 0.4 * mask.area > 0.16 * proposal.mask.area
                and np.linalg.norm(jump) < 4 * max(mask.patch.shape)
                and jump @ drift > -0.25 * max(mask.patch.shape) * np.linalg.norm(jump)
                and same_kind(track.class_scores, proposal.class_scores)
                and track.has_colours(image, proposal.mask)
            ):
                pairs.append((j, i))
    return {j: i for j, i in pairs if sum(j == other or i == rival for other, rival in pairs) == 1}


def _palette(image: RgbImage, mask: Mask) -> FloatArray:
    return colour_histograms(image, mask).sum(0)
