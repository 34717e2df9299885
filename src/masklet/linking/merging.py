"""Merge tracklets into chains, by rounds of Forest Path Cutting over the links that pass gating."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add

from masklet.config import TrackingConfig
from masklet.linking.features import TrackletFeatures
from masklet.linking.forest import cut_forest, grow_forest
from masklet.linking.scoring import LinkScorer


@dataclass(frozen=True, eq=False)
class Chain:
    """A chain holds one object's tracklets in time order, and the sum of their features."""

    strengths: dict[int, float | None]
    """The strength of each tracklet's link to the one before, by tracklet id. The first has None."""
    features: TrackletFeatures


Linker = Callable[[Mapping[int, TrackletFeatures]], list[Chain]]
"""Puts every tracklet, given by id, into one chain."""


def link(tracklets: Mapping[int, TrackletFeatures], remember: float, config: TrackingConfig) -> list[Chain]:
    """Put every tracklet into one chain. No link spans more than `remember` seconds.

    The first round mends only brief breaks, so that longer gaps are judged on more than a fragment.
    The last gives the tracklets that were cut off another predecessor.
    """
    chains = single_chains(tracklets)
    for nearby_only in (True, False, False) if chains else ():
        chains = _merge(
            chains, LinkScorer([chain.features for chain in chains], remember, config), nearby_only
        )
    return chains


def single_chains(tracklets: Mapping[int, TrackletFeatures]) -> list[Chain]:
    """Return a chain for each tracklet, in order of their first frame."""
    chains = (Chain({id: None}, features) for id, features in tracklets.items())
    return sorted(chains, key=lambda chain: chain.features.first_frame)


def join_paths(
    chains: Sequence[Chain], paths: Iterable[Sequence[int]], strength: Callable[[int, int], float | None]
) -> list[Chain]:
    """Join the chains along each path of their indices. `strength(earlier, later)` is that of a link."""
    joined = []
    for path in paths:
        strengths = dict(chains[path[0]].strengths)
        for earlier, later in pairwise(path):
            strengths |= chains[later].strengths
            strengths[next(iter(chains[later].strengths))] = strength(earlier, later)
        joined.append(Chain(strengths, reduce(add, (chains[index].features for index in path))))
    return joined


def _merge(chains: list[Chain], scorer: LinkScorer, nearby_only: bool) -> list[Chain]:
    """Run one round of Forest Path Cutting over chains that are in order of their first frame."""
    candidates = [scorer.strengths(index, nearby_only) for index in range(len(chains))]
    spans = [(chain.features.first_frame, chain.features.last_frame) for chain in chains]
    paths = cut_forest(grow_forest(candidates), spans, scorer.similarity)
    return join_paths(chains, paths, lambda earlier, later: candidates[later][earlier])
