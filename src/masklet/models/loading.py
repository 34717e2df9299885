"""From what a user gives for a model, which is a checkpoint's name or an instance, to the model."""

import os
from collections.abc import Sequence
from typing import TypeVar

from masklet.errors import MaskletError
from masklet.models.classifier import ImageNetClassifier
from masklet.models.detector import TransformersDetector
from masklet.models.protocols import Classifier, Component, Detector, Embedder, Segmenter
from masklet.models.reid import ReidEmbedder
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.sam2 import Sam2
from masklet.utils.files import PathLike

Instance = TypeVar("Instance")


def load_detector(given: PathLike | Detector, size: int, device: str, rescale: bool) -> Detector:
    if isinstance(given, str | os.PathLike):
        return TransformersDetector(given, size, device, rescale)
    return check_members(given, "detector", "labels", "__call__")


def load_segmenter(given: PathLike | Segmenter, shapes: Sequence[tuple[int, int]], device: str) -> Segmenter:
    if isinstance(given, str | os.PathLike):
        return Sam2(given, shapes, device)
    return check_members(given, "segmenter", "encode")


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
