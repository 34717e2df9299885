"""From chains of tracklets to the tracks that a user sees: their labels, confidences and ids."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from operator import add

from masklet.ledger import Span
from masklet.linking import Chain, Stay, Summary, confine, link
from masklet.tracks import Track, length_weighted
from masklet.vocabulary import Vocabulary


def make_tracks(
    tracklets: Mapping[int, Summary],
    vocabulary: Vocabulary,
    classes: Collection[str],
    min_confidence: float,
    remember: float,
    num_frames: int,
    max_objects: int | None = None,
    classifier_weight: float = 0.5,
) -> tuple[list[Track], list[Span]]:
    """Ids count from 1 in order of first appearance. What was detected only once is a ghost, and goes."""

    def judge(summary: Summary) -> tuple[dict[str, float], float]:
        """Each class's score, and the confidence."""
        detected = summary.detected / summary.num_detected
        classified = summary.classified / max(summary.num_classified, 1)
        fused = vocabulary.fuse(detected, classified, classifier_weight if summary.num_classified else 0)
        confidence = summary.confidence / summary.num_detected * vocabulary.membership(detected, classified)
        return dict(zip(vocabulary.classes, fused.tolist(), strict=True)), confidence

    def wanted(chain: Chain) -> bool:
        scores, confidence = judge(chain.summary)
        seen = chain.summary.num_detected >= min(2, num_frames)
        return seen and confidence >= min_confidence and max(scores, key=scores.__getitem__) in classes

    chains = list(filter(wanted, link(tracklets, remember)))
    tracks: list[Track] = []
    spans: list[Span] = []
    for id, stays in enumerate(confine(chains, tracklets, max_objects or len(chains)), 1):
        summary = reduce(add, (chain.summary for chain in dict.fromkeys(stay.chain for stay in stays)))
        scores, confidence = judge(summary)
        label = max((name for name in scores if name in classes), key=scores.__getitem__)
        scores = {name: round(score, 7) for name, score in scores.items()}
        weighted = length_weighted(scores, summary.num_frames / num_frames)
        extent = stays[0].first_frame, stays[-1].last_frame, summary.num_frames
        tracks.append(Track(id, label, confidence, *extent, scores, weighted))
        spans += _spans(id, stays, tracklets)
    return tracks, spans


def _spans(id: int, stays: Sequence[Stay], tracklets: Mapping[int, Summary]) -> Iterator[Span]:
    """Where two tracklets share frames at a handover, the earlier one keeps them.

    A link that only the limit on objects made has a strength of 0.
    """
    latest = None
    for stay in stays:
        free = stay.first_frame
        for tracklet in stay.tracklets:
            first = max(tracklets[tracklet].first_frame, free)
            last = min(tracklets[tracklet].last_frame, stay.last_frame)
            if first <= last:
                into = stay.chain.strengths[tracklet] if latest is stay.chain else 0.0
                yield Span(id, tracklet, first, last, into if latest else None)
                free, latest = last + 1, stay.chain
