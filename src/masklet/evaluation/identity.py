"""Compute IDF1 (Ristani et al., 2016), which matches whole tracks one to one."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from masklet.evaluation.overlaps import MATCH_IOU, Overlaps


class Identity(NamedTuple):
    """The identity counts of one class in one video, which add up across videos and classes."""

    true_masks: int
    predicted_masks: int
    true_positives: int

    @classmethod
    def tally(cls, overlaps: Overlaps) -> "Identity":
        """Pair true and predicted tracks so that they overlap in the most frames, and count those."""
        hits = overlaps.ious >= MATCH_IOU
        true_ids, rows = np.unique(overlaps.true_tracks[overlaps.true_indices[hits]], return_inverse=True)
        ids, columns = np.unique(
            overlaps.predicted_tracks[overlaps.predicted_indices[hits]], return_inverse=True
        )
        true_positives = 0
        if hits.any():
            shared_frames = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(true_ids), len(ids)))
            # The solver matches every row, and takes 0 for no edge. So each row gets a spare column, which is
            # worth no frames, and every edge weighs 1 more than it is worth.
            shared_frames.data += 1
            weights = sparse.hstack([shared_frames, sparse.eye_array(len(true_ids))], format="csr")
            matches = min_weight_full_bipartite_matching(weights, maximize=True)
            true_positives = int(weights[matches].sum()) - len(true_ids)
        return cls(len(overlaps.true_tracks), len(overlaps.predicted_tracks), true_positives)

    @staticmethod
    def figures(parts: "list[Identity]") -> dict[str, float]:
        """Return IDF1 with its precision and recall, in percent."""
        true_masks, predicted_masks, true_positives = map(sum, zip(*parts, strict=True))
        return {
            "IDF1": 200 * true_positives / max(true_masks + predicted_masks, 1),
            "IDP": 100 * true_positives / max(predicted_masks, 1),
            "IDR": 100 * true_positives / max(true_masks, 1),
        }
