"""Rounds of Forest Path Cutting over the links that the cues allow."""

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
    """One object's tracklets, in time order."""

    strengths: dict[int, float | None]
    """By tracklet, the strength of its link to the one before."""
    features: TrackletFeatures


def link(tracklets: Mapping[int, TrackletFeatures], remember: float) -> list[Chain]:
    """Put every tracklet into one chain. No link spans more than `remember` seconds.

    The first round mends only brief breaks, so that longer gaps are judged on more than a fragment.
    The last gives the pieces that were cut off another predecessor.
    """
    chains = [Chain({id: None}, features) for id, features in tracklets.items()]
    chains.sort(key=lambda chain: chain.features.first_frame)
    for nearby_only in (True, False, False):
        chains = chains and _merge(chains, remember, nearby_only)
    return chains


def _merge(chains: list[Chain], remember: float, nearby_only: bool) -> list[Chain]:
    all_features = [chain.features for chain in chains]
    scorer = LinkScorer(all_features, remember)
    candidates = [scorer.strengths(index, nearby_only) for index in range(len(chains))]
    spans = [(features.first_frame, features.last_frame) for features in all_features]
    merged = []
    for path in cut_forest(grow_forest(candidates), spans, scorer.similarity):
        strengths = dict(chains[path[0]].strengths)
        for earlier, later in pairwise(path):
            joined = chains[later].strengths
            strengths |= joined | {next(iter(joined)): candidates[later][earlier]}
        merged.append(Chain(strengths, reduce(add, (all_features[index] for index in path))))
    return merged
