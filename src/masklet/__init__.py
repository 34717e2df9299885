"""Video instance segmentation: a video goes in, and every object comes out with masks, an id and a class.

tracks = masklet.run("street.mp4")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from masklet.errors import MaskletError
    from masklet.evaluation import Report
    from masklet.evaluation.pairing import evaluate
    from masklet.formats import export, load, load_all
    from masklet.pipeline import Outcome, Pipeline, Stream, run, run_all, stream
    from masklet.redaction.redactor import redact
    from masklet.rendering import render
    from masklet.results.editor import Editor, edit
    from masklet.settings import Settings
    from masklet.structures.masks import Rle
    from masklet.structures.tracks import Frame, Origin, Track, Tracks, VideoInfo
    from masklet.training import distill, finetune, train
    from masklet.viewer import view

__all__ = [
    "Editor",
    "Frame",
    "MaskletError",
    "Origin",
    "Outcome",
    "Pipeline",
    "Report",
    "Rle",
    "Settings",
    "Stream",
    "Track",
    "Tracks",
    "VideoInfo",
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

_MODULES = (
    "errors",
    "settings",
    "structures.tracks",
    "evaluation",
    "formats",
    "rendering",
    "results.editor",
    "evaluation.pairing",
    "pipeline",
    "redaction.redactor",
    "viewer",
    "training",
)


def __getattr__(name: str) -> Any:
    """Import on first use, the lightest module first, so that `masklet --help` needs none of them."""
    if name not in __all__:
        raise AttributeError(f"module 'masklet' has no attribute {name!r}")
    modules = (import_module(f"masklet.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
