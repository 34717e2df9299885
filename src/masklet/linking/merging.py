"""Rounds of Forest Path Cutting over the links that the cues allow."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add

from masklet.linking.cues import Cues
from masklet.linking.forest import cut_forest, grow_forest
from masklet.linking.summary import Summary


@dataclass(frozen=True, eq=False)
class Chain:
    """One object's tracklets, in time order."""

    strengths: dict[int, float | None]
    """By tracklet, the strength of its link to the one before."""
    summary: Summary


def link(tracklets: Mapping[int, Summary], remember: float) -> list[Chain]:
    """Put every tracklet into one chain. No link spans more than `remember` seconds.

    The first round mends only brief breaks, so that longer gaps are judged on more than a fragment.
    The last gives the pieces that were cut off another predecessor.
    """
    chains = [Chain({id: None}, summary) for id, summary in tracklets.items()]
    chains.sort(key=lambda chain: chain.summary.first_frame)
    for nearby_only in (True, False, False):
        chains = chains and _merge(chains, remember, nearby_only)
    return chains


def _merge(chains: list[Chain], remember: float, nearby_only: bool) -> list[Chain]:
    summaries = [chain.summary for chain in chains]
    cues = Cues(summaries, remember)
    candidates = [cues.strengths(index, nearby_only) for index in range(len(chains))]
    spans = [(summary.first_frame, summary.last_frame) for summary in summaries]
    merged = []
    for path in cut_forest(grow_forest(candidates), spans, cues.likeness):
        strengths = dict(chains[path[0]].strengths)
        for earlier, later in pairwise(path):
            joined = chains[later].strengths
            strengths |= joined | {next(iter(joined)): candidates[later][earlier]}
        merged.append(Chain(strengths, reduce(add, (summaries[index] for index in path))))
    return merged
