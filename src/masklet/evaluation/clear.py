"""The CLEAR metrics on masks (Voigtlaender et al., 2019): sMOTSA, MOTSA, MOTSP and identity switches."""

from typing import NamedTuple

import numpy as np

from masklet.evaluation.overlaps import EPSILON, BoolArray, Ints, Numbers, Overlaps


class Clear(NamedTuple):
    """Sums that add across videos and classes."""

    true_masks: int
    matches: int
    false_masks: int
    switches: int
    iou: float

    @classmethod
    def tally(cls, overlaps: Overlaps) -> "Clear":
        frames = overlaps.true_frames[overlaps.trues]
        objects, tracks = (
            overlaps.true_tracks[overlaps.trues],
            overlaps.predicted_tracks[overlaps.predictions],
        )

        def continuity(pairs: Ints, picked: BoolArray) -> Numbers:
            start, stop = np.searchsorted(frames, [frames[pairs[0]] - 1, frames[pairs[0]]])
            before = {(objects[pair], tracks[pair]) for pair in range(start, stop) if picked[pair]}
            return 1000.0 * np.array([(objects[pair], tracks[pair]) in before for pair in pairs])

        picked = overlaps.match(overlaps.ious * (overlaps.ious >= 0.5 - EPSILON), continuity)
        order = np.flatnonzero(picked)[np.argsort(objects[picked], kind="stable")]
        switches = int(((np.diff(objects[order]) == 0) & (np.diff(tracks[order]) != 0)).sum())
        false_masks = len(overlaps.predicted_tracks) - len(order)
        return cls(
            len(overlaps.true_tracks), len(order), false_masks, switches, float(overlaps.ious[picked].sum())
        )

    @staticmethod
    def figures(parts: "list[Clear]") -> dict[str, float]:
        true_masks, matches, false_masks, switches, iou = map(sum, zip(*parts, strict=True))
        return {
            "sMOTSA": 100 * (iou - false_masks - switches) / max(true_masks, 1),
            "MOTSA": 100 * (matches - false_masks - switches) / max(true_masks, 1),
            "MOTSP": 100 * iou / max(matches, 1),
            "IDSW": switches,
        }
