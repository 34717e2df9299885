"""Video instance segmentation: a video goes in, and every object comes out with masks, an id and a class.

tracks = masklet.run("street.mp4")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from masklet.config import TrackingConfig
    from masklet.errors import MaskletError
    from masklet.evaluation import Report
    from masklet.evaluation.pairing import evaluate
    from masklet.formats import export, load, load_all
    from masklet.models.protocols import (
        Classifier,
        Detector,
        Embedder,
        ImageEmbedding,
        MaskCandidate,
        Segmenter,
        VideoEmbedding,
        VideoSegmenter,
    )
    from masklet.pipeline import Outcome, Pipeline, Stream, run, run_all, stream
    from masklet.redaction.redactor import redact
    from masklet.rendering import render
    from masklet.results.editor import Editor, edit
    from masklet.settings import Settings
    from masklet.structures.detections import Detections
    from masklet.structures.frames import Window
    from masklet.structures.mask_logits import MaskLogits
    from masklet.structures.masks import Mask, Rle
    from masklet.structures.tracklets import Observation
    from masklet.structures.tracks import Frame, Origin, Track, Tracks
    from masklet.structures.video_info import VideoInfo
    from masklet.trackers.protocol import Tracker
    from masklet.training import distill, finetune, train
    from masklet.viewer import view

__all__ = [
    "Classifier",
    "Detections",
    "Detector",
    "Editor",
    "Embedder",
    "Frame",
    "ImageEmbedding",
    "Mask",
    "MaskCandidate",
    "MaskLogits",
    "MaskletError",
    "Observation",
    "Origin",
    "Outcome",
    "Pipeline",
    "Report",
    "Rle",
    "Segmenter",
    "Settings",
    "Stream",
    "Track",
    "Tracker",
    "TrackingConfig",
    "Tracks",
    "VideoEmbedding",
    "VideoInfo",
    "VideoSegmenter",
    "Window",
    "distill",
    "edit",
    "evaluate",
    "export",
    "finetune",
    "load",
    "load_all",
    "redact",
    "render",
    "run",
    "run_all",
    "stream",
    "train",
    "view",
]

_NAMES_BY_MODULE = {
    "config": ["TrackingConfig"],
    "errors": ["MaskletError"],
    "evaluation": ["Report"],
    "evaluation.pairing": ["evaluate"],
    "formats": ["export", "load", "load_all"],
    "models.protocols": [
        "Classifier",
        "Detector",
        "Embedder",
        "ImageEmbedding",
        "MaskCandidate",
        "Segmenter",
        "VideoEmbedding",
        "VideoSegmenter",
    ],
    "pipeline": ["Outcome", "Pipeline", "Stream", "run", "run_all", "stream"],
    "redaction.redactor": ["redact"],
    "rendering": ["render"],
    "results.editor": ["Editor", "edit"],
    "settings": ["Settings"],
    "structures.detections": ["Detections"],
    "structures.frames": ["Window"],
    "structures.mask_logits": ["MaskLogits"],
    "structures.masks": ["Mask", "Rle"],
    "structures.tracklets": ["Observation"],
    "structures.tracks": ["Frame", "Origin", "Track", "Tracks", "VideoInfo"],
    "trackers.protocol": ["Tracker"],
    "training": ["distill", "finetune", "train"],
    "viewer": ["view"],
}


def __getattr__(name: str) -> Any:
    """Import a name's module on first use, so that `masklet --help` needs none of them."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"masklet.{module}"), name)
    raise AttributeError(f"module 'masklet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
