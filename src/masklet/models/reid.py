"""The re-identification (ReID) network, which gives an object's appearance embedding.

`linking` sums these embeddings over each tracklet, and compares the sums.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from masklet.models.crops import masked_crop
from masklet.models.runtime.backends import Network
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.graphs import GraphSpec
from masklet.models.runtime.precision import probe_images
from masklet.settings import DEFAULT_REID
from masklet.structures.arrays import FloatArray
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.utils.files import PathLike

if TYPE_CHECKING:
    from masklet.models.modules.reid import ReidModule

CROP_PIXELS = 112
EMBED = GraphSpec("embed", measured_backbone=DEFAULT_REID)


class ReidEmbedder:
    """An `Embedder` that runs a backbone of transformers on the object alone, with all around it greyed out.

    Args:
        name: A name on the Hugging Face hub, or a folder.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
    """

    def __init__(self, name: PathLike = DEFAULT_REID, device: str = "cpu") -> None:
        checkpoint = Checkpoint(os.fspath(name), "reid")
        probe = probe_images(CROP_PIXELS, CROP_PIXELS)
        self._graph = Network(checkpoint, load_module, device).load_graph(EMBED, [probe])
        self.identity = checkpoint.identity

    def __call__(self, image: RgbImage, mask: Mask) -> FloatArray:
        """Return a vector of unit length."""
        (embeddings,) = self._graph(masked_crop(image, mask, CROP_PIXELS)[None])
        return embeddings[0] / np.linalg.norm(embeddings[0])


def load_module(folder: Path) -> "ReidModule":
    """Import PyTorch, and load the module of a checkpoint's folder."""
    from masklet.models.modules.reid import ReidModule

    return ReidModule(folder)
