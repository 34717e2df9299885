"""Compute HOTA (Luiten et al., 2021), the geometric mean of detection and association accuracy."""

from dataclasses import dataclass

import numpy as np

from masklet.evaluation.overlaps import EPSILON, Float64Array, Overlaps

_IOU_THRESHOLDS = np.arange(0.05, 0.99, 0.05)


@dataclass(frozen=True)
class Hota:
    """The HOTA sums of one class in one video, which add up across videos and classes.

    Each array has shape (19,), with a value for each IoU threshold.
    """

    num_masks: int
    """The number of ground truth and predicted masks together."""
    true_positives: Float64Array
    association: Float64Array
    """The sum of the true positives' association scores."""
    localisation: Float64Array
    """The sum of the true positives' IoUs."""

    @classmethod
    def count(cls, overlaps: Overlaps) -> "Hota":
        """Match the masks frame by frame, favouring tracks that align over the whole video, and sum."""
        rows, columns, ious = overlaps.true_indices, overlaps.predicted_indices, overlaps.ious
        _, true_track, true_lengths = np.unique(overlaps.true_tracks, return_inverse=True, return_counts=True)
        _, track, lengths = np.unique(overlaps.predicted_tracks, return_inverse=True, return_counts=True)

        # Number the pairs of tracks that ever intersect. `track_pair` gives that of each pair of masks.
        keys = true_track[rows] * len(lengths) + track[columns]
        _, first, track_pair = np.unique(keys, return_index=True, return_inverse=True)
        summed_lengths = true_lengths[true_track[rows[first]]] + lengths[track[columns[first]]]

        normalised_ious = ious / (np.bincount(rows, ious)[rows] + np.bincount(columns, ious)[columns] - ious)
        potential_matches = np.bincount(track_pair, normalised_ious)
        global_alignment = potential_matches / (summed_lengths - potential_matches)
        matched = overlaps.match(global_alignment[track_pair] * ious)

        hits = matched & (ious >= _IOU_THRESHOLDS[:, None] - EPSILON)  # (thresholds, pairs of masks)
        match_counts = np.array([np.bincount(track_pair, row) for row in hits])
        association = (match_counts**2 / (summed_lengths - match_counts)).sum(1)
        return cls(len(true_track) + len(track), hits.sum(1), association, (hits * ious).sum(1))

    @staticmethod
    def figures(parts: "list[Hota]") -> dict[str, float]:
        """Return HOTA, DetA, AssA and LocA in percent, each averaged over the thresholds."""
        num_masks = sum(part.num_masks for part in parts)
        true_positives = sum(part.true_positives for part in parts)
        detection = true_positives / np.maximum(num_masks - true_positives, 1)
        association = sum(part.association for part in parts) / np.maximum(true_positives, 1)
        localisation = sum(part.localisation for part in parts) / np.maximum(true_positives, 1)
        figures = {
            "HOTA": np.sqrt(detection * association),
            "DetA": detection,
            "AssA": association,
            "LocA": np.where(true_positives, localisation, 1),
        }
        return {name: 100 * float(values.mean()) for name, values in figures.items()}
