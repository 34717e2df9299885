"""Merge tracklets into chains, by rounds of Forest Path Cutting over the links that pass gating."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add

from masklet.linking.features import TrackletFeatures
from masklet.linking.forest import cut_forest, grow_forest
from masklet.linking.scoring import LinkScorer


@dataclass(frozen=True, eq=False)
class Chain:
    """A chain holds one object's tracklets in time order, and the sum of their features."""

    strengths: dict[int, float | None]
    """The strength of each tracklet's link to the one before, by tracklet id. The first has None."""
    features: TrackletFeatures


def link(tracklets: Mapping[int, TrackletFeatures], remember: float) -> list[Chain]:
    """Put every tracklet into one chain. No link spans more than `remember` seconds.

    The first round mends only brief breaks, so that longer gaps are judged on more than a fragment.
    The last gives the tracklets that were cut off another predecessor.
    """
    if not tracklets:
        return []
    chains = [Chain({id: None}, features) for id, features in tracklets.items()]
    chains.sort(key=lambda chain: chain.features.first_frame)
    for nearby_only in (True, False, False):
        chains = _merge(chains, remember, nearby_only)
    return chains


def _merge(chains: list[Chain], remember: float, nearby_only: bool) -> list[Chain]:
    """Run one round of Forest Path Cutting over chains that are in order of their first frame."""
    all_features = [chain.features for chain in chains]
    scorer = LinkScorer(all_features, remember)
    candidates = [scorer.strengths(index, nearby_only) for index in range(len(chains))]
    spans = [(features.first_frame, features.last_frame) for features in all_features]
    merged = []
    for path in cut_forest(grow_forest(candidates), spans, scorer.similarity):
        strengths = dict(chains[path[0]].strengths)
        for earlier, later in pairwise(path):
            strengths |= chains[later].strengths
            first_tracklet = next(iter(chains[later].strengths))
            strengths[first_tracklet] = candidates[later][earlier]
        merged.append(Chain(strengths, reduce(add, (all_features[index] for index in path))))
    return merged
