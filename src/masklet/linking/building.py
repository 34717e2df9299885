"""Build the tracks that a user sees from chains of tracklets: their labels, confidences and ids."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from operator import add

from masklet.linking import Chain, Linker, Presence, TrackletFeatures, cap_identities
from masklet.store.track_table import Span
from masklet.structures.detections import SURE
from masklet.structures.tracks import Track, length_weighted_scores
from masklet.vocabulary import Vocabulary

_MISS_WEIGHT = 0.5  # of a pass of the detector that missed an object, as a score of 0 in its confidence
_BRIEF_SECONDS = 0.35  # half a second of an object, less a frame at each end at the lowest usual rates


def link_and_label(
    tracklets: Mapping[int, TrackletFeatures],
    vocabulary: Vocabulary,
    classes: Collection[str],
    min_confidence: float,
    link: Linker,
    num_frames: int,
    max_objects: int | None = None,
    classifier_weight: float = 0.5,
) -> tuple[list[Track], list[Span]]:
    """Link tracklets into labelled tracks, and return the tracks and their spans.

    Ids count from 1 in order of first appearance. A tracklet with no detection is dropped before linking.
    A chain with only one is a false positive, unless it is sure and was followed for as long as it showed.
    """

    def classify(features: TrackletFeatures) -> tuple[dict[str, float], float]:
        """Return each class's score, and the confidence."""
        detected = features.detector_scores / features.num_detected
        classified = features.classifier_scores / max(features.num_classified, 1)
        weight = classifier_weight if features.num_classified else 0
        fused = vocabulary.fuse(detected, classified, weight, classes)
        passes = features.num_detected + _MISS_WEIGHT * features.num_missed
        confidence = features.confidence_sum / passes * vocabulary.membership(detected, classified)
        return dict(zip(vocabulary.classes, fused.tolist(), strict=True)), confidence

    def is_kept(chain: Chain) -> bool:
        scores, confidence = classify(chain.features)
        features = chain.features
        is_brief_visit = confidence >= SURE and not features.num_missed and features.seconds >= _BRIEF_SECONDS
        is_confirmed = is_brief_visit or features.num_detected >= min(2, num_frames)
        return (
            is_confirmed and confidence >= min_confidence and max(scores, key=scores.__getitem__) in classes
        )

    # Without a detection there are no class scores to link or label by, and no confidence.
    tracklets = {id: features for id, features in tracklets.items() if features.num_detected}
    chains = list(filter(is_kept, link(tracklets)))
    tracks: list[Track] = []
    spans: list[Span] = []
    for id, presences in enumerate(cap_identities(chains, tracklets, max_objects or len(chains)), 1):
        distinct_chains = dict.fromkeys(presence.chain for presence in presences)
        features = reduce(add, (chain.features for chain in distinct_chains))
        scores, confidence = classify(features)
        label = max((name for name in scores if name in classes), key=scores.__getitem__)
        scores = {name: round(score, 7) for name, score in scores.items()}
        # These extents serve a stream. The store counts its own, since corrections change them.
        weighted = length_weighted_scores(scores, features.num_frames / num_frames)
        first, last = presences[0].first_frame, presences[-1].last_frame
        tracks.append(Track(id, label, confidence, first, last, features.num_frames, scores, weighted))
        spans += _spans(id, presences, tracklets)
    return tracks, spans


def _spans(
    id: int, presences: Sequence[Presence], tracklets: Mapping[int, TrackletFeatures]
) -> Iterator[Span]:
    """Yield the spans of track `id` in time order.

    Where two tracklets share frames at a handover, the earlier one keeps them. A link that only the
    identity cap made has a strength of 0.
    """
    previous_chain = None
    for presence in presences:
        first_free_frame = presence.first_frame
        for tracklet in presence.tracklets:
            first = max(tracklets[tracklet].first_frame, first_free_frame)
            last = min(tracklets[tracklet].last_frame, presence.last_frame)
            if first <= last:
                strength = presence.chain.strengths[tracklet] if previous_chain is presence.chain else 0.0
                yield Span(id, tracklet, first, last, strength if previous_chain else None)
                first_free_frame = last + 1
                previous_chain = presence.chain
