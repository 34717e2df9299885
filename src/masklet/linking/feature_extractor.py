"""Summarising a piece of a tracklet: where it was, what it is, and what it looks like."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from masklet.linking.features import END_FRAMES, TrackletFeatures
from masklet.models import Classifier, Embedder
from masklet.ops.colour import colour_histograms
from masklet.structures.frames import Window
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.structures.tracklets import Observation
from masklet.vocabulary import Vocabulary

# Neighbouring crops say the same, so each network sees the best one of every so many detections.
_EMBED_EVERY, _CLASSIFY_EVERY = 12, 24
_COLOURS_EVERY = 6  # frames
_LEGIBLE_PIXELS = 32  # the classifier makes nothing of less


@dataclass(frozen=True)
class FeatureExtractor:
    vocabulary: Vocabulary
    classifier: Classifier | None
    embedder: Embedder
    embed_every: int = _EMBED_EVERY

    def __call__(self, window: Window, piece: Sequence[Observation], num_labels: int) -> TrackletFeatures:
        decoded_frames = {frame.index: frame for frame in window.frames}
        path = np.array(
            [(s.frame, decoded_frames[s.frame].time, window.shot, *s.mask.box) for s in piece], float
        )
        detections = [observation for observation in piece if observation.class_scores is not None]

        def samples(observations: Sequence[Observation], every: int) -> Iterator[tuple[int, RgbImage, Mask]]:
            count = -(-len(observations) // every)
            for part in range(count):
                stretch = observations[
                    part * len(observations) // count : (part + 1) * len(observations) // count
                ]
                best = max(stretch, key=lambda observation: observation.score * _clarity(observation.mask))
                yield len(stretch), decoded_frames[best.frame].image, best.mask

        imagenet = np.zeros(1000, np.float32)
        ghost = len(detections) == 1 and window.frames[0].index < piece[0].frame <= piece[-1].frame < max(
            decoded_frames
        )
        legible = []
        if self.classifier and not ghost:
            legible = [s for s in detections if max(s.mask.patch.shape) >= _LEGIBLE_PIXELS]
            for frames, image, mask in samples(legible, _CLASSIFY_EVERY):
                imagenet += frames * self.classifier(image, mask)
        looks = samples(detections or piece, self.embed_every)
        glances = samples(detections or piece, max(_COLOURS_EVERY * len(detections) // len(piece), 1))
        return TrackletFeatures(
            head=path[:END_FRAMES],
            tail=path[-END_FRAMES:],
            num_frames=len(piece),
            num_detected=len(detections),
            num_classified=len(legible),
            confidence=sum(observation.score for observation in detections),
            detected=sum((s.class_scores for s in detections), np.zeros(num_labels, np.float32)),  # type: ignore[misc]
            classified=self.vocabulary.from_imagenet(imagenet),
            appearance=np.sum([n * _clarity(mask) * self.embedder(p, mask) for n, p, mask in looks], 0),
            colours=np.sum([n * _clarity(mask) * colour_histograms(p, mask) for n, p, mask in glances], 0),
        )


def _clarity(mask: Mask) -> float:
    """How good a look at its object a mask gives: better if large, and worse if the frame cuts it."""
    return mask.area**0.5 * (0.4 if mask.is_truncated else 1)
