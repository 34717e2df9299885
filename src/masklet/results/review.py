"""Find the review items of the "Check these" list: where a result is likeliest to be wrong."""

from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import islice, pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from masklet.linking import TrackletFeatures
from masklet.linking.scoring import appearance_vector
from masklet.store import Store
from masklet.store.track_table import Span, TrackTable

_WEAK_LINK_STRENGTH = 0.5
_MIN_SIMILARITY = 0.75  # what linking asks of an object that returns where it left
_COMPARED_TRACKS = 200  # each track is compared with this many of those that start next
_MATCHES_PER_TRACK = 3
_AMBIGUOUS_SCORE_RATIO = 0.4  # the runner-up class's score over that of the label
_LOW_CONFIDENCE = 0.7
_MAX_ITEMS_PER_KIND = 50


class ReviewItem(NamedTuple):
    """A review item asks the user about a likely error.

    `kind` is "weak_link" for a possible identity switch, "missed_link" for two tracks that may be one
    object, or "label".
    `frames` are the indices to look at: before and after, or just one. A higher `weight` is more
    urgent.
    """

    weight: float
    kind: str
    text: str
    tracks: Sequence[int]
    frames: Sequence[int]


def review_items(store: Store, track_table: TrackTable) -> list[ReviewItem]:
    """Return the most urgent items of each kind, interleaved. What the user has settled is left out."""
    kinds = (
        nlargest(_MAX_ITEMS_PER_KIND, _weak_links(track_table)),
        islice(_missed_links(store, track_table), _MAX_ITEMS_PER_KIND),
        nlargest(_MAX_ITEMS_PER_KIND, _uncertain_labels(track_table)),
    )
    return [item for items in zip_longest(*kinds) for item in items if item is not None]


def _weak_links(track_table: TrackTable) -> Iterator[ReviewItem]:
    """Yield an item for each weak link, where an id may pass from one object to another."""
    for id, spans in track_table.spans.items():
        for before, span in pairwise(spans):
            if span.strength is not None and span.strength < _WEAK_LINK_STRENGTH:
                text = f"Is {track_table.tracks[id].label} {id} the same one after this join?"
                yield ReviewItem(
                    1 - span.strength, "weak_link", text, [id], [before.last_frame, span.first_frame]
                )


def _missed_links(store: Store, track_table: TrackTable) -> Iterator[ReviewItem]:
    """Yield an item for each pair of similar tracks that never share a frame, the most similar first."""
    by_tracklet = {
        tracklet: appearance_vector(TrackletFeatures.from_bytes(data))
        for tracklet, data in store.all_features()
    }
    if not by_tracklet or not track_table.tracks:  # objects that are prompted by boxes have no features
        return
    tracks = sorted(track_table.tracks.values(), key=lambda track: track.first_frame)
    embeddings = np.array(
        [sum(by_tracklet[span.tracklet] * _length(span) for span in track_table.spans[t.id]) for t in tracks]
    )
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    pairs = []
    for i in range(len(tracks)):
        similarities = embeddings[i + 1 : i + 1 + _COMPARED_TRACKS] @ embeddings[i]
        for j in np.argsort(-similarities)[:_MATCHES_PER_TRACK]:
            if similarities[j] >= _MIN_SIMILARITY:
                pairs.append((-float(similarities[j]), i, i + 1 + j))
    split_by_user = {(each.track, each.other) for each in track_table.corrections if each.kind == "split"}
    for negated_similarity, i, j in sorted(pairs):
        early, late = tracks[i], tracks[j]
        if (early.id, late.id) in split_by_user or track_table.shared_frames(early.id, late.id):
            continue
        ends = [span.last_frame for span in track_table.spans[early.id] if span.last_frame < late.first_frame]
        frames = [max(ends, default=early.first_frame), late.first_frame]
        text = f"Are {early.label} {early.id} and {late.label} {late.id} one object?"
        yield ReviewItem(-negated_similarity, "missed_link", text, [early.id, late.id], frames)


def _uncertain_labels(track_table: TrackTable) -> Iterator[ReviewItem]:
    """Yield an item for each track whose class is ambiguous, or that may be a false positive."""
    relabelled = {each.track for each in track_table.corrections if each.kind == "relabel"}
    for track in track_table.tracks.values():
        if track.id in relabelled:
            continue
        others = [(score, name) for name, score in track.scores.items() if name != track.label]
        runner_up_score, runner_up = max(others, default=(0, ""))
        ratio = runner_up_score / max(track.scores[track.label], 1e-9)
        longest = max(track_table.spans[track.id], key=_length)
        frames = [(longest.first_frame + longest.last_frame) // 2]
        if ratio > _AMBIGUOUS_SCORE_RATIO:
            text = f"Is track {track.id} “{track.label}” or “{runner_up}”?"
            yield ReviewItem(ratio, "label", text, [track.id], frames)
        elif track.confidence < _LOW_CONFIDENCE:
            text = f"Is {track.label} {track.id} an object at all?"
            yield ReviewItem(1 - track.confidence, "label", text, [track.id], frames)


def _length(span: Span) -> int:
    return span.last_frame - span.first_frame + 1
