"""From chains of tracklets to the tracks that a user sees: their labels, confidences and ids."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from operator import add

from masklet.linking import Chain, Presence, TrackletFeatures, cap_identities, link
from masklet.store.track_table import Span
from masklet.structures.tracks import Track, length_weighted
from masklet.vocabulary import Vocabulary


def link_and_label(
    tracklets: Mapping[int, TrackletFeatures],
    vocabulary: Vocabulary,
    classes: Collection[str],
    min_confidence: float,
    remember: float,
    num_frames: int,
    max_objects: int | None = None,
    classifier_weight: float = 0.5,
) -> tuple[list[Track], list[Span]]:
    """Ids count from 1 in order of first appearance. What was detected only once is a ghost, and goes."""

    def judge(features: TrackletFeatures) -> tuple[dict[str, float], float]:
        """Each class's score, and the confidence."""
        detected = features.detected / features.num_detected
        classified = features.classified / max(features.num_classified, 1)
        fused = vocabulary.fuse(detected, classified, classifier_weight if features.num_classified else 0)
        confidence = features.confidence / features.num_detected * vocabulary.membership(detected, classified)
        return dict(zip(vocabulary.classes, fused.tolist(), strict=True)), confidence

    def wanted(chain: Chain) -> bool:
        scores, confidence = judge(chain.features)
        seen = chain.features.num_detected >= min(2, num_frames)
        return seen and confidence >= min_confidence and max(scores, key=scores.__getitem__) in classes

    chains = list(filter(wanted, link(tracklets, remember)))
    tracks: list[Track] = []
    spans: list[Span] = []
    for id, presences in enumerate(cap_identities(chains, tracklets, max_objects or len(chains)), 1):
        features = reduce(
            add, (chain.features for chain in dict.fromkeys(presence.chain for presence in presences))
        )
        scores, confidence = judge(features)
        label = max((name for name in scores if name in classes), key=scores.__getitem__)
        scores = {name: round(score, 7) for name, score in scores.items()}
        weighted = length_weighted(scores, features.num_frames / num_frames)
        extent = presences[0].first_frame, presences[-1].last_frame, features.num_frames
        tracks.append(Track(id, label, confidence, *extent, scores, weighted))
        spans += _spans(id, presences, tracklets)
    return tracks, spans


def _spans(
    id: int, presences: Sequence[Presence], tracklets: Mapping[int, TrackletFeatures]
) -> Iterator[Span]:
    """Where two tracklets share frames at a handover, the earlier one keeps them.

    A link that only the limit on objects made has a strength of 0.
    """
    latest = None
    for presence in presences:
        free = presence.first_frame
        for tracklet in presence.tracklets:
            first = max(tracklets[tracklet].first_frame, free)
            last = min(tracklets[tracklet].last_frame, presence.last_frame)
            if first <= last:
                into = presence.chain.strengths[tracklet] if latest is presence.chain else 0.0
                yield Span(id, tracklet, first, last, into if latest else None)
                free, latest = last + 1, presence.chain
