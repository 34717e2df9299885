"""The interfaces of the models, and the pretrained networks that implement them.

A network is a NumPy function, which runs through OpenVINO on a CPU and through PyTorch on a GPU.
"""

from masklet.models.classifier import ImageNetClassifier
from masklet.models.detector import TransformersDetector
from masklet.models.protocols import (
    BatchDetector,
    Classifier,
    Detector,
    Embedder,
    ImageEmbedding,
    MaskCandidate,
    Segmenter,
    VideoEmbedding,
    VideoSegmenter,
)
from masklet.models.reid import ReidEmbedder
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.devices import choose_device
from masklet.models.sam2 import Sam2
from masklet.structures.mask_logits import MaskLogits

__all__ = [
    "BatchDetector",
    "Checkpoint",
    "Classifier",
    "Detector",
    "Embedder",
    "ImageEmbedding",
    "ImageNetClassifier",
    "MaskCandidate",
    "MaskLogits",
    "ReidEmbedder",
    "Sam2",
    "Segmenter",
    "TransformersDetector",
    "VideoEmbedding",
    "VideoSegmenter",
    "choose_device",
]
