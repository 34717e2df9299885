"""Link tracklets as UnOVOST does: by one round of Forest Path Cutting on their embeddings, with no gating."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from masklet.linking.features import Column, TrackletFeatures
from masklet.linking.forest import cut_forest, grow_forest
from masklet.linking.merging import Chain, join_paths, single_chains

_MAX_DISTANCE = 2  # between unit vectors; the paper divides by the largest in the video


def link_by_appearance(tracklets: Mapping[int, TrackletFeatures], remember: float) -> list[Chain]:
    """Put every tracklet into one chain. Any that ended up to `remember` seconds before may precede it."""
    chains = single_chains(tracklets)
    features = [chain.features for chain in chains]
    embeddings = np.array([each.unit_embedding for each in features])
    starts = np.array([each.head[0, Column.TIME] for each in features])
    stops = np.array([each.tail[-1, Column.TIME] for each in features])

    def similarities(earlier: NDArray[np.intp], later: int) -> list[float]:
        distances = np.linalg.norm(embeddings[earlier] - embeddings[later], axis=1)
        return (1 - distances / _MAX_DISTANCE).tolist()

    def similarity(earlier: int, later: int) -> float | None:
        return (
            similarities(np.array([earlier]), later)[0]
            if starts[later] - stops[earlier] <= remember
            else None
        )

    def candidates(later: int) -> dict[int, float]:
        earlier = np.flatnonzero((stops < starts[later]) & (starts[later] - stops <= remember))
        return dict(zip(earlier.tolist(), similarities(earlier, later), strict=True))

    parents = grow_forest(map(candidates, range(len(chains))))
    paths = cut_forest(parents, [(each.first_frame, each.last_frame) for each in features], similarity)
    return join_paths(chains, paths, similarity)
