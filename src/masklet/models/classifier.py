"""Classifying an object's crop with an ImageNet network."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from masklet.models.crops import box_crop
from masklet.models.runtime.backends import Network
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.graphs import GraphSpec
from masklet.models.runtime.precision import probe_images
from masklet.settings import DEFAULT_CLASSIFIER
from masklet.structures.arrays import FloatArray
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.utils.files import PathLike

if TYPE_CHECKING:
    from masklet.models.modules.classifier import ClassifierModule

CROP_PIXELS = 224
CLASSIFY = GraphSpec("classify", measured_backbone=DEFAULT_CLASSIFIER)


class ImageNetClassifier:
    """A `Classifier` that runs a checkpoint of transformers or timm on the object's box.

    Args:
        name: A name on the Hugging Face hub, or a folder.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
    """

    def __init__(self, name: PathLike = DEFAULT_CLASSIFIER, device: str = "cpu") -> None:
        checkpoint = Checkpoint(os.fspath(name), "classifier")
        probe = probe_images(CROP_PIXELS, CROP_PIXELS, "cat")  # ImageNet has no class for a person
        self._graph = Network(checkpoint, load_module, device).load_graph(CLASSIFY, [probe])
        self.identity = checkpoint.identity

    def __call__(self, image: RgbImage, mask: Mask) -> FloatArray:
        """Return the probabilities of ImageNet's 1,000 classes."""
        (probabilities,) = self._graph(box_crop(image, mask, CROP_PIXELS)[None])
        return probabilities[0]


def load_module(folder: Path) -> "ClassifierModule":
    """Import PyTorch, and load the module of a checkpoint's folder."""
    from masklet.models.modules.classifier import ClassifierModule

    return ClassifierModule(folder)
