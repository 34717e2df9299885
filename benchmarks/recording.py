"""Keep a detector's outputs on disk, so that an experiment on what follows it doesn't run it again."""

import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from masklet import Detections, Detector
from masklet.structures.images import RgbImage
from masklet.utils.files import atomic_write, short_digest


class RecordedDetector:
    """A `Detector` of boxes that asks another only about images that it has not seen."""

    def __init__(self, detector: Detector, folder: Path) -> None:
        self._detector = detector
        self._folder = folder / short_digest(detector.identity)
        self._folder.mkdir(parents=True, exist_ok=True)
        self.identity = detector.identity
        self.labels = detector.labels

    def __call__(self, image: RgbImage) -> Detections:
        digest = hashlib.sha256(np.ascontiguousarray(image)).hexdigest()
        path = self._folder / f"{short_digest(digest, image.shape)}.safetensors"
        if not path.exists():
            found = self._detector(image)
            columns = {
                "boxes": found.boxes,
                "confidences": found.confidences,
                "class_scores": found.class_scores,
            }
            with atomic_write(path) as scratch:
                safetensors.numpy.save_file(
                    {name: column.copy() for name, column in columns.items()}, scratch
                )
        columns = safetensors.numpy.load_file(path)
        return Detections(columns["boxes"], columns["confidences"], columns["class_scores"])
