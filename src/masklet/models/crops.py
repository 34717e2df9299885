"""The networks that look at one object at a time: what it is, and who it is."""

import numpy as np

from masklet.models.runtime import backends
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.precision import probe_images
from masklet.structures.arrays import FloatArray
from masklet.structures.images import RgbImage, crop, resize
from masklet.structures.masks import Mask

SIDE = 112
_GREY = 124  # close to ImageNet's mean colour, which normalises to zero


class Classifier:
    """An ImageNet classifier on the object's box."""

    def __init__(self, name: str, device: str) -> None:
        probe = probe_images(224, 224, "cat")  # ImageNet has no class for a person
        self._graph = backends.load_graph(Checkpoint(name, "classifier"), "Classify", [probe], device)

    def __call__(self, image: RgbImage, mask: Mask) -> FloatArray:
        """The probabilities of ImageNet's 1,000 classes."""
        around = crop(image, mask.loose_box)
        return self._graph(resize(_square(around), 224, 224)[None])[0][0]


class Embedder:
    """A backbone on the object alone, with all around it greyed out."""

    def __init__(self, name: str, device: str) -> None:
        probe = probe_images(SIDE, SIDE)
        self._graph = backends.load_graph(Checkpoint(name, "reid"), "Embed", [probe], device)

    def __call__(self, image: RgbImage, mask: Mask) -> FloatArray:
        """A vector of unit length."""
        vector = self._graph(alone(image, mask)[None])[0][0]
        return vector / np.linalg.norm(vector)


def alone(image: RgbImage, mask: Mask) -> RgbImage:
    """What the embedder sees of an object."""
    greyed = np.where(mask.patch[..., None], crop(image, mask.box), np.uint8(_GREY))
    return resize(_square(greyed), SIDE, SIDE)


def _square(image: RgbImage) -> RgbImage:
    """Padded with grey, so that shapes keep their proportions."""
    spare = max(image.shape[:2]) - np.array(image.shape[:2])
    return np.pad(image, [*zip(spare // 2, spare - spare // 2, strict=True), (0, 0)], constant_values=_GREY)
