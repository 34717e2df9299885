"""Extract a tracklet's re-identification features, class scores and end boxes from one window."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from masklet.linking.features import END_FRAMES, TrackletFeatures
from masklet.models import Classifier, Embedder
from masklet.ops.colour import colour_histograms, is_grey
from masklet.structures.arrays import FloatArray
from masklet.structures.frames import Window, frame_stride
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.structures.tracklets import Observation
from masklet.structures.tracks import Origin
from masklet.vocabulary import Vocabulary

# Neighbouring crops say the same, so each network sees the best one of every so many frames, at
# the usual frame rates.
_FRAMES_PER_EMBEDDING = 24
_FRAMES_PER_CLASSIFICATION = 48
_FRAMES_PER_HISTOGRAM = 6
_MIN_CLASSIFIED_SIDE_PIXELS = 32  # the classifier makes nothing of a smaller crop
_TRUNCATED_WEIGHT = 0.4


@dataclass(frozen=True)
class FeatureExtractor:
    """Computes `TrackletFeatures` with the re-identification embedder and, if given, the classifier."""

    vocabulary: Vocabulary
    classifier: Classifier | None
    embedder: Embedder

    def __call__(self, window: Window, piece: Sequence[Observation], num_labels: int) -> TrackletFeatures:
        """Return the features of one tracklet's observations in a window, given in time order."""
        frames = {frame.index: frame for frame in window.frames}
        rows = np.array([(o.frame, frames[o.frame].time, window.shot, *o.mask.box) for o in piece], float)
        detections = [observation for observation in piece if observation.class_scores is not None]

        def samples(observations: Sequence[Observation], every: int) -> Iterator[tuple[int, RgbImage, Mask]]:
            """Yield the size, best image and best mask of each group of up to `every` observations."""
            total = len(observations)
            num_groups = math.ceil(total / (every * frame_stride(window.frames)))
            for index in range(num_groups):
                group = observations[index * total // num_groups : (index + 1) * total // num_groups]
                best = max(group, key=lambda observation: observation.score * _crop_quality(observation.mask))
                yield len(group), frames[best.frame].image, best.mask

        def weighted_sum(extract: Callable[[RgbImage, Mask], FloatArray], every: int) -> FloatArray:
            crops = samples(piece, every)
            weighted = [size * _crop_quality(mask) * extract(image, mask) for size, image, mask in crops]
            return np.asarray(np.sum(weighted, 0))

        is_false_positive = len(piece) == 1 and window.frames[0].index < piece[0].frame < max(frames)
        imagenet_scores = np.zeros(1000, np.float32)
        classifiable = []
        class_scores = (o.class_scores for o in piece if o.class_scores is not None)
        detected = sum(class_scores, np.zeros(num_labels, np.float32))
        mean = detected / max(len(detections), 1)
        if self.classifier and not is_false_positive and not self.vocabulary.is_settled(mean):
            classifiable = [o for o in piece if max(o.mask.patch.shape) >= _MIN_CLASSIFIED_SIDE_PIXELS]
            for size, image, mask in samples(classifiable, _FRAMES_PER_CLASSIFICATION):
                imagenet_scores += size * self.classifier(image, mask)
        first_detected = detections[0].frame if detections else -1  # before that it may have been hard to see
        return TrackletFeatures(
            head=rows[:END_FRAMES],
            tail=rows[-END_FRAMES:],
            num_frames=len(piece),
            num_detected=len(detections),
            num_classified=len(classifiable),
            confidence_sum=sum(observation.score for observation in detections),
            detector_scores=detected,
            classifier_scores=self.vocabulary.from_imagenet(imagenet_scores),
            embedding=weighted_sum(self.embedder, _FRAMES_PER_EMBEDDING),
            colours=weighted_sum(_colours, _FRAMES_PER_HISTOGRAM),
            num_missed=sum(each.origin is Origin.FILLED and each.frame > first_detected for each in piece),
        )


def _colours(image: RgbImage, mask: Mask) -> FloatArray:
    """Return a mask's colour histograms, which are all zero on grey footage."""
    return colour_histograms(image, mask) * (not is_grey(image))


def _crop_quality(mask: Mask) -> float:
    """Return the weight of a mask's crop: higher if it is large, lower if the frame's edge truncates it."""
    return mask.area**0.5 * (_TRUNCATED_WEIGHT if mask.is_truncated else 1)
