"""Everything that decides a result. This module is light, since `--help` imports it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from masklet.errors import MaskletError, unknown


@dataclass(frozen=True)
class Preset:
    """How much work a frame gets."""

    size: int
    views: tuple[tuple[float, float], ...]
    """The heights and widths at which the segmenter may look, as multiples of the size."""
    most_seconds: float
    """The longest that the detector may look away while anything changes."""
    flow_pixels: int
    least_frames: int = 4
    """Keyframes this close get none between them, whatever came or went."""
    patience: float = 2.5
    """The disagreement between two keyframes' masks, times the frames between, that needs no new mask."""
    carry_pixels: int = 28_000
    """The size of the crops in which masks are carried between keyframes."""


_OBLONG = (1, 1), (1, 1.5), (1.5, 1)
PRESETS = {
    "accurate": Preset(448, _OBLONG, most_seconds=0, flow_pixels=240 * 427),
    "balanced": Preset(448, _OBLONG, most_seconds=0.5, flow_pixels=180 * 320),
    "fast": Preset(320, ((1, 1),), 0.5, 135 * 240, least_frames=7, carry_pixels=20_000),
}
SAMPLINGS = ("dense", "sparse")
STAGED_ONLY = ("preset", "vocabulary", "detector", "segmenter", "classifier")
MODEL_ONLY = ("model", "sampling", "multi_scale")


def check_size(size: int | None) -> None:
    if size is not None and not 128 <= size <= 1600:
        raise MaskletError(f"size must be from 128 to 1600 pixels, not {size}")


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `masklet.run` and `masklet.Pipeline`. A result records them."""

    preset: str = "balanced"
    """`accurate` runs the networks on every frame; `balanced` and `fast` choose keyframes."""
    classes: Sequence[str] | None = None
    """Keep only the tracks whose final label is one of these."""
    min_confidence: float = 0.5
    """Keep only the tracks that are at least this confident."""
    size: int | None = None
    """The short side, in pixels, at which the networks see a frame. By default the preset's or model's."""
    vocabulary: str | None = None
    """`coco`, `ytvis2019`, `ytvis2021` or `ovis`. By default COCO's, or a non-COCO detector's own."""
    remember: float = 20.0
    """For how many seconds an object that vanished can get its id back."""
    fps: float | None = None
    """The rate of a folder's or an iterable's frames (24 by default). It overrides a file's own times."""
    detector: str = "facebook/detr-resnet-50"
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    classifier: str = "timm/resnet50.a1_in1k"
    reid: str = "facebook/dinov2-small"
    model: str | os.PathLike[str] | None = None
    """The folder of a trained HEVis model, to use in place of the staged method."""
    sampling: str | None = None
    """How the model's clips are drawn: `dense` or `sparse`. By default as the model's config says."""
    multi_scale: bool | None = None
    """Whether the model sees each clip at three sizes. By default as its config says."""

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise unknown("preset", self.preset, PRESETS)
        if self.sampling not in (None, *SAMPLINGS):
            raise unknown("sampling", str(self.sampling), SAMPLINGS)
        for name in self.inapplicable:
            if getattr(self, name) != getattr(Settings, name):
                cause = "needs --model" if self.model is None else "is for the staged method, not for --model"
                raise MaskletError(f"--{name.replace('_', '-')} {cause}")
        if not 0 <= self.min_confidence <= 1:
            raise MaskletError(f"the minimum confidence must be from 0 to 1, not {self.min_confidence}")
        check_size(self.size)
        if not self.remember >= 0:
            raise MaskletError(f"remember must be 0 seconds or more, not {self.remember}")

    @property
    def inapplicable(self) -> tuple[str, ...]:
        """The settings of the method that is not in use."""
        return MODEL_ONLY if self.model is None else STAGED_ONLY


class Options(TypedDict, total=False):
    """`Settings` as keyword arguments, for type checkers."""

    preset: str
    classes: Sequence[str] | None
    min_confidence: float
    size: int | None
    vocabulary: str | None
    remember: float
    fps: float | None
    detector: str
    segmenter: str
    classifier: str
    reid: str
    model: str | os.PathLike[str] | None
    sampling: str | None
    multi_scale: bool | None
