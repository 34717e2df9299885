"""Following objects from one frame into the next: UnOVOST's matching, and finding what was missed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from masklet import colours
from masklet.masks import Mask, Rle
from masklet.networks import View
from masklet.pictures import Floats, Picture
from masklet.staged.proposals import STRONG, Proposal, best_reading, mask_boxes, remainder, same_kind
from masklet.windows import Still

MIN_OVERLAP = 0.05
"""UnOVOST's least warped IoU for a link between frames."""
FILL_SECONDS = 1.0
_MAX_CREDIT = 50


@dataclass(frozen=True)
class Follower:
    """The growing end of a tracklet."""

    tracklet: int
    mask: Mask
    label_scores: Floats
    palette: Floats
    """Its colours in its latest detections."""
    seen_time: float
    """When it was last detected."""
    credit: float
    """Earned by strong detections and spent on frames without one, so that a flicker isn't carried far."""

    @classmethod
    def start(cls, tracklet: int, proposal: Proposal, still: Still) -> "Follower":
        palette = _palette(still.picture, proposal.mask)
        return cls(tracklet, proposal.mask, proposal.label_scores, palette, still.time, credit=1)

    def detected(self, proposal: Proposal, still: Still) -> "Follower":
        return Follower(
            self.tracklet,
            proposal.mask,
            0.8 * self.label_scores + 0.2 * proposal.label_scores,
            0.85 * self.palette + 0.15 * _palette(still.picture, proposal.mask),
            still.time,
            min(
                self.credit + (1 if proposal.confidence >= STRONG else proposal.confidence - STRONG),
                _MAX_CREDIT,
            ),
        )

    def filled(self, mask: Mask) -> "Follower":
        return replace(self, mask=mask, credit=self.credit - 1)

    def likeness(self, picture: Picture, mask: Mask) -> float:
        """How much of its colours a mask has, in [0, 1]."""
        return float(colours.signature(self.palette) @ colours.signature(_palette(picture, mask)))

    def may_fill(self, still: Still) -> bool:
        return self.credit >= 1 and abs(still.time - self.seen_time) <= FILL_SECONDS

    def find(self, picture: Picture, view: View, expected: Mask, others: Sequence[Proposal]) -> Mask | None:
        """Segment where flow expects the object. It is there if shape and colours bear that out."""
        found = best_reading(view, mask_boxes([expected])[0], [expected])
        mask = remainder(found, self.label_scores, others)
        return mask if mask and mask.iou(expected) > 0.5 and self.likeness(picture, mask) > 0.85 else None

    def to_json(self) -> dict[str, Any]:
        rle = self.mask.encode()
        arrays = {"label_scores": self.label_scores.tolist(), "palette": self.palette.tolist()}
        return vars(self) | arrays | {"mask": [rle.counts, rle.height, rle.width]}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Follower":
        values: dict[str, Any] = fields | {
            name: np.array(fields[name], np.float32) for name in ("label_scores", "palette")
        }
        values["mask"] = Rle(*fields["mask"]).decode()
        return cls(**values)


def match(
    followers: Sequence[Follower], expected: Sequence[Mask], proposals: Sequence[Proposal], picture: Picture
) -> dict[int, int]:
    """Each matched proposal's follower, by index: the Hungarian assignment on flow-warped IoU.

    Beyond the paper, a slight overlap must be backed by kind and colour. Otherwise an object that
    vanishes would hand its id to whatever it touched. Between rivals, the established one is favoured.
    """
    weights = np.zeros((len(proposals), len(followers)))
    for j, proposal in enumerate(proposals):
        for i, (follower, warped) in enumerate(zip(followers, expected, strict=True)):
            if (overlap := warped.iou(proposal.mask)) <= MIN_OVERLAP:
                continue
            likeness = follower.likeness(picture, proposal.mask)
            kin = same_kind(follower.label_scores, proposal.label_scores)
            if overlap > 0.5 or likeness > (0.85 if kin else 1.02) - 0.4 * overlap:
                standing = 1 + 0.05 * min(follower.credit, 10) + 0.5 * kin
                weights[j, i] = overlap * likeness**2 * standing
    pairs = zip(*linear_sum_assignment(weights, maximize=True), strict=True)
    return {int(j): int(i) for j, i in pairs if weights[j, i]}


def _palette(picture: Picture, mask: Mask) -> Floats:
    return colours.histograms(picture, mask).sum(0)
