"""The pretrained networks, as NumPy functions that run compiled on a CPU or through PyTorch on a GPU."""

from masklet.models.crops import Classifier, Embedder
from masklet.models.detector import Detector
from masklet.models.memory import Glance, Memory, Reading
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.devices import choose_device
from masklet.models.segmenter import Segmenter, View
from masklet.structures.detections import Detections

__all__ = [
    "Checkpoint",
    "Classifier",
    "Detections",
    "Detector",
    "Embedder",
    "Glance",
    "Memory",
    "Reading",
    "Segmenter",
    "View",
    "choose_device",
]
