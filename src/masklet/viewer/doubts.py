"""The "check these" list: where a result is likeliest to be wrong."""

from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import chain, islice, pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from masklet.ledger import Ledger
from masklet.linking import Summary
from masklet.linking.cues import look
from masklet.store import Store

_WEAK_LINK = 0.5
_ALIKE = 0.75  # what linking asks of an object that returns where it left
_NEIGHBOURS = 200  # how many of the tracks that start next each one is compared with
_RIVAL, _UNSURE = 0.4, 0.7  # a second class's share of the first's score; a confidence
_MOST = 50  # of each kind


class Doubt(NamedTuple):
    """`frames` are those to look at: before and after, or just one."""

    weight: float
    kind: str
    text: str
    tracks: Sequence[int]
    frames: Sequence[int]


def doubts(store: Store, ledger: Ledger) -> list[Doubt]:
    """The gravest of each kind first, by turns. What the user has settled is left out."""
    kinds = (
        nlargest(_MOST, _joins(ledger)),
        islice(_twins(store, ledger), _MOST),
        nlargest(_MOST, _labels(ledger)),
    )
    return list(filter(None, chain(*zip_longest(*kinds))))


def _joins(ledger: Ledger) -> Iterator[Doubt]:
    for id, spans in ledger.spans.items():
        for before, span in pairwise(spans):
            if span.strength is not None and span.strength < _WEAK_LINK:
                text = f"Is {ledger.tracks[id].label} {id} the same one after this join?"
                yield Doubt(1 - span.strength, "join", text, [id], [before.last_frame, span.first_frame])


def _twins(store: Store, ledger: Ledger) -> Iterator[Doubt]:
    """Look-alikes that are never in view together, the likest first."""
    own = {tracklet: look(Summary.from_bytes(data)) for tracklet, data in store.summaries()}
    if not own or not ledger.tracks:  # boxed objects have no summaries
        return
    tracks = sorted(ledger.tracks.values(), key=lambda track: track.first_frame)
    looks = np.array(
        [
            sum(own[s.tracklet] * (s.last_frame - s.first_frame + 1) for s in ledger.spans[t.id])
            for t in tracks
        ]
    )
    looks /= np.linalg.norm(looks, axis=1, keepdims=True)
    pairs = []
    for i in range(len(tracks)):
        likeness = looks[i + 1 : i + 1 + _NEIGHBOURS] @ looks[i]
        pairs += [
            (-float(likeness[j]), i, i + 1 + j) for j in np.argsort(-likeness)[:3] if likeness[j] >= _ALIKE
        ]
    parted = {(each.track, each.other) for each in ledger.corrections if each.kind == "split"}
    for unlikeness, i, j in sorted(pairs):
        early, late = tracks[i], tracks[j]
        if (early.id, late.id) not in parted and not ledger.shared_frames(early.id, late.id):
            left = [s.last_frame for s in ledger.spans[early.id] if s.last_frame < late.first_frame]
            text = f"Are {early.label} {early.id} and {late.label} {late.id} one object?"
            yield Doubt(
                -unlikeness,
                "twins",
                text,
                [early.id, late.id],
                [max(left, default=early.first_frame), late.first_frame],
            )


def _labels(ledger: Ledger) -> Iterator[Doubt]:
    settled = {each.track for each in ledger.corrections if each.kind == "relabel"}
    for track in (track for track in ledger.tracks.values() if track.id not in settled):
        score, rival = max(
            ((s, name) for name, s in track.scores.items() if name != track.label), default=(0, "")
        )
        longest = max(ledger.spans[track.id], key=lambda span: span.last_frame - span.first_frame)
        frames = [(longest.first_frame + longest.last_frame) // 2]
        if (share := score / max(track.scores[track.label], 1e-9)) > _RIVAL:
            yield Doubt(
                share, "label", f"Is track {track.id} “{track.label}” or “{rival}”?", [track.id], frames
            )
        elif track.confidence < _UNSURE:
            text = f"Is {track.label} {track.id} an object at all?"
            yield Doubt(1 - track.confidence, "label", text, [track.id], frames)
