"""Compute the CLEAR metrics: MOTA and id switches, and on masks sMOTSA (Voigtlaender et al., 2019)."""

from typing import NamedTuple

import numpy as np

from masklet.evaluation.overlaps import Float64Array, IntArray, Overlaps
from masklet.structures.arrays import BoolArray

_CONTINUITY_BONUS = 1000.0  # outweighs any IoU, so that a match of the previous frame is kept if it can be


class Clear(NamedTuple):
    """The CLEAR counts of one class in one video, which add up across videos and classes."""

    true_masks: int
    true_positives: int
    false_positives: int
    id_switches: int
    iou_sum: float
    """The sum of the true positives' IoUs."""
    on_boxes: bool

    @classmethod
    def tally(cls, overlaps: Overlaps) -> "Clear":
        """Match the masks frame by frame, and count the outcomes."""
        frames = overlaps.true_frames[overlaps.true_indices]
        true_ids = overlaps.true_tracks[overlaps.true_indices]
        ids = overlaps.predicted_tracks[overlaps.predicted_indices]
        # As in TrackEval, a frame in which a side is empty doesn't interrupt a match.
        frames = np.searchsorted(np.intersect1d(overlaps.true_frames, overlaps.predicted_frames), frames)

        def continuity(pairs: IntArray, matched: BoolArray) -> Float64Array:
            frame = frames[pairs[0]]
            start, stop = np.searchsorted(frames, [frame - 1, frame])
            previous = {(true_ids[pair], ids[pair]) for pair in range(start, stop) if matched[pair]}
            return _CONTINUITY_BONUS * np.array([(true_ids[pair], ids[pair]) in previous for pair in pairs])

        matched = overlaps.match(overlaps.thresholded_ious(), continuity)
        by_object = np.flatnonzero(matched)[np.argsort(true_ids[matched], kind="stable")]
        switched = (np.diff(true_ids[by_object]) == 0) & (np.diff(ids[by_object]) != 0)
        return cls(
            true_masks=len(overlaps.true_tracks),
            true_positives=len(by_object),
            false_positives=len(overlaps.predicted_tracks) - len(by_object),
            id_switches=int(switched.sum()),
            iou_sum=float(overlaps.ious[matched].sum()),
            on_boxes=overlaps.on_boxes,
        )

    @staticmethod
    def figures(parts: "list[Clear]") -> dict[str, float]:
        """Return the metrics of the summed counts: in percent, except for the count `IDSW`."""
        true_masks, true_positives, false_positives, id_switches, iou_sum, on_boxes = map(
            sum, zip(*parts, strict=True)
        )
        accuracy = 100 * (true_positives - false_positives - id_switches) / max(true_masks, 1)
        precision = 100 * iou_sum / max(true_positives, 1)
        if on_boxes:
            return {"MOTA": accuracy, "MOTP": precision, "IDSW": id_switches}
        soft_accuracy = 100 * (iou_sum - false_positives - id_switches) / max(true_masks, 1)
        return {
            "sMOTSA": soft_accuracy,
            "MOTSA": accuracy,
            "MOTSP": precision,
            "MOTA": accuracy,
            "IDSW": id_switches,
        }
