"""HOTA (Luiten et al., 2021): the geometric mean of how well objects are detected and associated."""

from dataclasses import dataclass

import numpy as np

from masklet.evaluation.overlaps import EPSILON, Numbers, Overlaps

_ALPHAS = np.arange(0.05, 0.99, 0.05)


@dataclass(frozen=True)
class Hota:
    """Sums that add across videos and classes, each at the 19 IoU thresholds."""

    masks: int
    """True and predicted ones together."""
    matches: Numbers
    association: Numbers
    localisation: Numbers

    @classmethod
    def count(cls, overlaps: Overlaps) -> "Hota":
        trues, predictions, ious = overlaps.trues, overlaps.predictions, overlaps.ious
        _, true_track, true_lengths = np.unique(overlaps.true_tracks, return_inverse=True, return_counts=True)
        _, track, lengths = np.unique(overlaps.predicted_tracks, return_inverse=True, return_counts=True)
        keys = true_track[trues] * len(lengths) + track[predictions]
        _, example, couple = np.unique(keys, return_index=True, return_inverse=True)
        together = true_lengths[true_track[trues[example]]] + lengths[track[predictions[example]]]

        shares = ious / (np.bincount(trues, ious)[trues] + np.bincount(predictions, ious)[predictions] - ious)
        potential = np.bincount(couple, shares)
        picked = overlaps.match((potential / (together - potential))[couple] * ious)

        hits = picked & (ious >= _ALPHAS[:, None] - EPSILON)
        shared = np.array([np.bincount(couple, row) for row in hits])
        association = (shared**2 / (together - shared)).sum(1)
        return cls(len(true_track) + len(track), hits.sum(1), association, (hits * ious).sum(1))

    @staticmethod
    def figures(parts: "list[Hota]") -> dict[str, float]:
        masks, matches, association, localisation = (
            sum(c) for c in zip(*(vars(p).values() for p in parts), strict=True)
        )
        detection = matches / np.maximum(masks - matches, 1)
        association = association / np.maximum(matches, 1)
        figures = {
            "HOTA": np.sqrt(detection * association),
            "DetA": detection,
            "AssA": association,
            "LocA": np.where(matches, localisation / np.maximum(matches, 1), 1),
        }
        return {name: 100 * float(values.mean()) for name, values in figures.items()}
