"""HEVis as two graphs, so that clips which share a frame share its feature pyramid."""

from pathlib import Path
from typing import TYPE_CHECKING

from masklet.models.runtime.graphs import GraphSpec

if TYPE_CHECKING:
    from torch import Tensor

    from masklet.trackers.hevis.network import Network


def load_module(folder: Path) -> "Network":
    """Import PyTorch, and load the network of a trained model's folder."""
    from masklet.trackers.hevis.network import Network

    return Network.load(folder)


def _encode(network: "Network", images: "Tensor") -> tuple["Tensor", ...]:
    return tuple(network.encode(images))


def _decode(network: "Network", *pyramids: "Tensor") -> tuple["Tensor", ...]:
    from masklet.trackers.hevis.network import clip_maps

    return clip_maps(network, pyramids)


ENCODE = GraphSpec("encode", _encode, keep_on_device=True)
DECODE = GraphSpec("decode", _decode, allows_int8=False)
