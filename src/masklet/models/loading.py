"""From what a user gives for a model, which is a checkpoint's name or an instance, to the model."""

import os
from typing import TypeVar, cast

from masklet.config import TrackingConfig
from masklet.errors import MaskletError
from masklet.models.classifier import ImageNetClassifier
from masklet.models.detector import TransformersDetector
from masklet.models.protocols import Classifier, Component, Detector, Embedder, Segmenter, VideoSegmenter
from masklet.models.reid import ReidEmbedder
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.sam2 import Sam2
from masklet.models.tiling import TiledDetector
from masklet.settings import MOTION
from masklet.utils.files import PathLike

Instance = TypeVar("Instance")


def load_detector(given: PathLike | Detector, size: int, device: str, rescale: bool) -> Detector:
    """Load a detector. With `rescale`, one that has a smaller size of its own gets to `size` by tiles."""
    if given == MOTION:
        raise MaskletError("`detector` motion serves only to track: run it first, and go on from its result")
    if isinstance(given, str | os.PathLike):
        given = TransformersDetector(given, size, device, rescale)
    check_members(given, "detector", "labels", "__call__")
    own_size = getattr(given, "size", TrackingConfig.size)
    return TiledDetector(given, size / own_size) if rescale and size > own_size else given


def is_rescaled(detector: Detector) -> bool:
    """Return whether a detector sees frames at another size than its own."""
    return isinstance(detector, TiledDetector) or getattr(detector, "rescaled", False)


def load_segmenter(given: PathLike | Segmenter, size: int, device: str) -> Segmenter:
    if isinstance(given, str | os.PathLike):
        return Sam2(given, size, device)
    return check_members(given, "segmenter", "encode")


def has_memory(segmenter: Segmenter) -> bool:
    """Return whether a segmenter is a `VideoSegmenter` whose weights include the memory."""
    return hasattr(segmenter, "encode_regions") and getattr(segmenter, "has_memory", True)


def with_memory(segmenter: Segmenter) -> VideoSegmenter:
    """Return a segmenter if it has a video memory, and otherwise raise `MaskletError`."""
    if not has_memory(segmenter):
        raise MaskletError("the memory tracker and `boxes` need a `segmenter` that has its video memory")
    return cast(VideoSegmenter, segmenter)


def load_classifier(given: PathLike | Classifier, device: str) -> Classifier:
    if isinstance(given, str | os.PathLike):
        return ImageNetClassifier(given, device)
    return check_members(given, "classifier", "__call__")


def load_embedder(given: PathLike | Embedder, device: str) -> Embedder:
    if isinstance(given, str | os.PathLike):
        return ReidEmbedder(given, device)
    return check_members(given, "reid", "__call__")


def identity_of(given: PathLike | Component, role: str) -> str:
    """Return what a result records of a model: a checkpoint's identity, or an instance's class and own."""
    if isinstance(given, str | os.PathLike):
        return Checkpoint(os.fspath(given), role).identity
    return f"{type(given).__qualname__}({check_members(given, role).identity})"


def check_members(instance: Instance, role: str, *members: str) -> Instance:
    """Return an instance if it has an `identity` and these members, and otherwise raise `MaskletError`."""
    for member in ("identity", *members):
        if not hasattr(instance, member):
            raise MaskletError(
                f"`{role}` takes an object with the members {', '.join(['identity', *members])}, "
                f"and this {type(instance).__name__} has no {member}"
            )
    labels = getattr(instance, "labels", []) if "labels" in members else []
    if isinstance(labels, str) or not all(isinstance(label, str) for label in labels):
        raise MaskletError(f"the labels of `{role}` must be a list of names, not {labels!r:.60}")
    return instance
