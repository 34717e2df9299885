"""Summarising a piece of a tracklet: where it was, what it is, and what it looks like."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from masklet import colours
from masklet.linking.summary import END_FRAMES, Summary
from masklet.masks import Mask
from masklet.networks import Classifier, Embedder
from masklet.pictures import Picture
from masklet.vocabulary import Vocabulary
from masklet.windows import Sighting, Window

# Neighbouring crops say the same, so each network sees the best one of every so many detections.
_EMBED_EVERY, _CLASSIFY_EVERY = 12, 24
_COLOURS_EVERY = 6  # frames
_LEGIBLE_PIXELS = 32  # the classifier makes nothing of less


@dataclass(frozen=True)
class Describer:
    vocabulary: Vocabulary
    classifier: Classifier | None
    embedder: Embedder
    embed_every: int = _EMBED_EVERY

    def __call__(self, window: Window, piece: Sequence[Sighting], num_labels: int) -> Summary:
        stills = {still.index: still for still in window.stills}
        path = np.array([(s.frame, stills[s.frame].time, window.shot, *s.mask.box) for s in piece], float)
        detections = [sighting for sighting in piece if sighting.label_scores is not None]

        def samples(sightings: Sequence[Sighting], every: int) -> Iterator[tuple[int, Picture, Mask]]:
            count = -(-len(sightings) // every)
            for part in range(count):
                stretch = sightings[part * len(sightings) // count : (part + 1) * len(sightings) // count]
                best = max(stretch, key=lambda sighting: sighting.score * _clarity(sighting.mask))
                yield len(stretch), stills[best.frame].picture, best.mask

        imagenet = np.zeros(1000, np.float32)
        ghost = len(detections) == 1 and window.stills[0].index < piece[0].frame <= piece[-1].frame < max(
            stills
        )
        legible = []
        if self.classifier and not ghost:
            legible = [s for s in detections if max(s.mask.patch.shape) >= _LEGIBLE_PIXELS]
            for frames, picture, mask in samples(legible, _CLASSIFY_EVERY):
                imagenet += frames * self.classifier(picture, mask)
        looks = samples(detections or piece, self.embed_every)
        glances = samples(detections or piece, max(_COLOURS_EVERY * len(detections) // len(piece), 1))
        return Summary(
            head=path[:END_FRAMES],
            tail=path[-END_FRAMES:],
            num_frames=len(piece),
            num_detected=len(detections),
            num_classified=len(legible),
            confidence=sum(sighting.score for sighting in detections),
            detected=sum((s.label_scores for s in detections), np.zeros(num_labels, np.float32)),  # type: ignore[misc]
            classified=self.vocabulary.from_imagenet(imagenet),
            appearance=np.sum([n * _clarity(mask) * self.embedder(p, mask) for n, p, mask in looks], 0),
            colours=np.sum([n * _clarity(mask) * colours.histograms(p, mask) for n, p, mask in glances], 0),
        )


def _clarity(mask: Mask) -> float:
    """How good a look at its object a mask gives: better if large, and worse if the frame cuts it."""
    return mask.area**0.5 * (0.4 if mask.is_cut else 1)
