"""The pretrained networks, as NumPy functions that run compiled on a CPU or through PyTorch on a GPU."""

from masklet.networks.checkpoints import Checkpoint
from masklet.networks.crops import Classifier, Embedder
from masklet.networks.detector import Detections, Detector
from masklet.networks.devices import choose_device
from masklet.networks.memory import Glance, Memory, Reading
from masklet.networks.segmenter import Segmenter, View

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
