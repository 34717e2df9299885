"""From chains of tracklets to the tracks that a user sees: their labels, confidences and ids."""

from collections.abc import Collection, Iterator, Mapping

from masklet.linking import Chain, Summary, link
from masklet.store import Span
from masklet.tracks import Track, length_weighted
from masklet.vocabulary import Vocabulary


def make_tracks(
    tracklets: Mapping[int, Summary],
    vocabulary: Vocabulary,
    classes: Collection[str],
    min_confidence: float,
    remember: float,
    num_frames: int,
    classifier_weight: float = 0.5,
) -> tuple[list[Track], list[Span]]:
    """Ids count from 1 in order of first appearance. What was detected only once is a ghost, and goes."""
    tracks: list[Track] = []
    spans: list[Span] = []
    for chain in link(tracklets, remember):
        summary, id = chain.summary, len(tracks) + 1
        detected = summary.detected / summary.num_detected
        classified = summary.classified / max(summary.num_classified, 1)
        fused = vocabulary.fuse(detected, classified, classifier_weight if summary.num_classified else 0)
        label = vocabulary.classes[fused.argmax()]
        confidence = summary.confidence / summary.num_detected * vocabulary.membership(detected, classified)
        if summary.num_detected < min(2, num_frames) or confidence < min_confidence or label not in classes:
            continue
        scores = {name: round(float(score), 7) for name, score in zip(vocabulary.classes, fused, strict=True)}
        weighted = length_weighted(scores, summary.num_frames / num_frames)
        extent = summary.first_frame, summary.last_frame, summary.num_frames
        tracks.append(Track(id, label, confidence, *extent, scores, weighted))
        spans += _spans(id, chain, tracklets)
    return tracks, spans


def _spans(id: int, chain: Chain, tracklets: Mapping[int, Summary]) -> Iterator[Span]:
    """Where two tracklets share frames at a handover, the earlier one keeps them."""
    free = 0
    for tracklet, strength in chain.strengths.items():
        first, last = max(tracklets[tracklet].first_frame, free), tracklets[tracklet].last_frame
        if first <= last:
            yield Span(id, tracklet, first, last, strength)
            free = last + 1
