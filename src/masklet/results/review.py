"""The "check these" list: where a result is likeliest to be wrong."""

from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import chain, islice, pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from masklet.linking import TrackletFeatures
from masklet.linking.scoring import appearance_vector
from masklet.store import Store
from masklet.store.track_table import TrackTable

_WEAK_LINK = 0.5
_ALIKE = 0.75  # what linking asks of an object that returns where it left
_NEIGHBOURS = 200  # how many of the tracks that start next each one is compared with
_RIVAL, _UNSURE = 0.4, 0.7  # a second class's share of the first's score; a confidence
_MOST = 50  # of each kind


class ReviewItem(NamedTuple):
    """`frames` are those to look at: before and after, or just one."""

    weight: float
    kind: str
    text: str
    tracks: Sequence[int]
    frames: Sequence[int]


def review_items(store: Store, track_table: TrackTable) -> list[ReviewItem]:
    """The gravest of each kind first, by turns. What the user has settled is left out."""
    kinds = (
        nlargest(_MOST, _joins(track_table)),
        islice(_twins(store, track_table), _MOST),
        nlargest(_MOST, _labels(track_table)),
    )
    return list(filter(None, chain(*zip_longest(*kinds))))


def _joins(track_table: TrackTable) -> Iterator[ReviewItem]:
    for id, spans in track_table.spans.items():
        for before, span in pairwise(spans):
            if span.strength is not None and span.strength < _WEAK_LINK:
                text = f"Is {track_table.tracks[id].label} {id} the same one after this join?"
                yield ReviewItem(1 - span.strength, "join", text, [id], [before.last_frame, span.first_frame])


def _twins(store: Store, track_table: TrackTable) -> Iterator[ReviewItem]:
    """Look-alikes that are never in view together, the likest first."""
    own = {
        tracklet: appearance_vector(TrackletFeatures.from_bytes(data))
        for tracklet, data in store.all_features()
    }
    if not own or not track_table.tracks:  # boxed objects have no summaries
        return
    tracks = sorted(track_table.tracks.values(), key=lambda track: track.first_frame)
    vectors = np.array(
        [
            sum(own[s.tracklet] * (s.last_frame - s.first_frame + 1) for s in track_table.spans[t.id])
            for t in tracks
        ]
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    pairs = []
    for i in range(len(tracks)):
        similarity = vectors[i + 1 : i + 1 + _NEIGHBOURS] @ vectors[i]
        pairs += [
            (-float(similarity[j]), i, i + 1 + j)
            for j in np.argsort(-similarity)[:3]
            if similarity[j] >= _ALIKE
        ]
    parted = {(each.track, each.other) for each in track_table.corrections if each.kind == "split"}
    for unlikeness, i, j in sorted(pairs):
        early, late = tracks[i], tracks[j]
        if (early.id, late.id) not in parted and not track_table.shared_frames(early.id, late.id):
            left = [s.last_frame for s in track_table.spans[early.id] if s.last_frame < late.first_frame]
            text = f"Are {early.label} {early.id} and {late.label} {late.id} one object?"
            yield ReviewItem(
                -unlikeness,
                "twins",
                text,
                [early.id, late.id],
                [max(left, default=early.first_frame), late.first_frame],
            )


def _labels(track_table: TrackTable) -> Iterator[ReviewItem]:
    settled = {each.track for each in track_table.corrections if each.kind == "relabel"}
    for track in (track for track in track_table.tracks.values() if track.id not in settled):
        score, rival = max(
            ((s, name) for name, s in track.scores.items() if name != track.label), default=(0, "")
        )
        longest = max(track_table.spans[track.id], key=lambda span: span.last_frame - span.first_frame)
        frames = [(longest.first_frame + longest.last_frame) // 2]
        if (share := score / max(track.scores[track.label], 1e-9)) > _RIVAL:
            yield ReviewItem(
                share, "label", f"Is track {track.id} “{track.label}” or “{rival}”?", [track.id], frames
            )
        elif track.confidence < _UNSURE:
            text = f"Is {track.label} {track.id} an object at all?"
            yield ReviewItem(1 - track.confidence, "label", text, [track.id], frames)
