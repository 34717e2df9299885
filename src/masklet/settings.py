"""Everything that decides a result. This module is light, since `--help` imports it."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from masklet.errors import MaskletError, unknown_name_error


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
    memories: int = 3
    """By how many frames an object that the user boxed is recalled, the box's own included."""

    def shapes(self, size: int) -> list[tuple[int, int]]:
        """Its views in pixels."""
        return [(32 * round(size * h / 32), 32 * round(size * w / 32)) for h, w in self.views]


_OBLONG = (1, 1), (1, 1.5), (1.5, 1)
PRESETS = {
    "accurate": Preset(448, _OBLONG, most_seconds=0, flow_pixels=240 * 427, memories=7),
    "balanced": Preset(448, _OBLONG, most_seconds=0.5, flow_pixels=180 * 320),
    "fast": Preset(320, ((1, 1),), 0.5, 135 * 240, least_frames=7, carry_pixels=20_000, memories=2),
}
SAMPLINGS = ("dense", "sparse")
STAGED_ONLY = ("preset", "vocabulary", "detector", "segmenter", "classifier")
MODEL_ONLY = ("model", "sampling", "multi_scale")
NOT_WITH_BOXES = (*MODEL_ONLY, "vocabulary", "detector", "classifier", "reid", "min_confidence", "remember")
MAX_BOXES = 100
MAX_IN_FRAME = 500
"""How many objects the detector may find in one frame."""
NETWORKS = ("detector", "segmenter", "classifier", "reid", "model")
STAGES = ("detector", "segmenter", "reid")
"""Those that can be fine-tuned."""
LABEL_FRAMES = 1200
"""How many frames `distill` labels at most, by default."""


class BoxPrompt(NamedTuple):
    """A box that the user drew around an object: x0, y0, x1, y1 in pixels of the upright frame."""

    frame: int
    box: tuple[float, ...]
    label: str

    @classmethod
    def of(cls, given: "BoxLike") -> "BoxPrompt":
        try:
            frame, box, label = given.split(":", 2) if isinstance(given, str) else given
            x0, y0, x1, y1 = map(float, box.split(",") if isinstance(box, str) else box)
            prompt = cls(int(frame), (x0, y0, x1, y1), label.strip())
        except (AttributeError, TypeError, ValueError):
            form = "FRAME:X0,Y0,X1,Y1:LABEL, such as 0:40,60,200,180:mouse"
            raise MaskletError(f"a box must be {form}, not {given!r}") from None
        if not (2 <= x1 - x0 < math.inf and 2 <= y1 - y0 < math.inf):
            raise MaskletError(f"the box {prompt} must be two corners in pixels: top left, then bottom right")
        if not 0 <= prompt.frame < 2**31 or not prompt.label:
            raise MaskletError(f"the box {prompt} needs a frame counted from 0, and a label")
        return prompt

    def __str__(self) -> str:
        return f"{self.frame}:{','.join(f'{edge:g}' for edge in self.box)}:{self.label}"


BoxLike = str | tuple[int, Sequence[float], str]
"""`"FRAME:X0,Y0,X1,Y1:LABEL"`, or `(frame, (x0, y0, x1, y1), label)`."""


def check_size(size: int | None) -> None:
    if size is not None and not 128 <= size <= 1600:
        raise MaskletError(f"size must be from 128 to 1600 pixels, not {size}")


def check_times(fps: float | None, start: float | None, end: float | None) -> None:
    if fps is not None and not 0 < fps <= 1e6:
        raise MaskletError(f"fps must be above 0 and at most a million, not {fps}")
    if not 0 <= (start or 0) < (math.inf if end is None else end):
        raise MaskletError("`start` must be 0 seconds or more, and `end` later than that")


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
    max_objects: int | None = None
    """In a closed arena: never more ids than this, however long an object was hidden."""
    boxes: Sequence[BoxLike] = ()
    """Follow just the objects in these boxes, both ways in time, with no detector."""
    fps: float | None = None
    """The rate of a folder's or an iterable's frames (24 by default). It overrides a file's own times."""
    start: float | None = None
    end: float | None = None
    """Track only from `start` up to `end`, in seconds. Frames keep their numbers and times."""
    detector: str | os.PathLike[str] = "facebook/detr-resnet-50"
    segmenter: str | os.PathLike[str] = "facebook/sam2.1-hiera-tiny"
    classifier: str | os.PathLike[str] = "timm/resnet50.a1_in1k"
    reid: str | os.PathLike[str] = "facebook/dinov2-small"
    model: str | os.PathLike[str] | None = None
    """The folder of a trained HEVis model, to use in place of the staged method."""
    sampling: str | None = None
    """How the model's clips are drawn: `dense` or `sparse`. By default as the model's config says."""
    multi_scale: bool | None = None
    """Whether the model sees each clip at three sizes. By default as its config says."""

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise unknown_name_error("preset", self.preset, PRESETS)
        if self.sampling not in (None, *SAMPLINGS):
            raise unknown_name_error("sampling", str(self.sampling), SAMPLINGS)
        for name in self.inapplicable:
            if getattr(self, name) != getattr(Settings, name):
                cause = "needs `model`" if self.model is None else "is for the staged method, not for `model`"
                cause = "has no use with `boxes`" if self.boxes else cause
                raise MaskletError(f"`{name}` {cause}")
        if self.max_objects is not None and self.max_objects < 1:
            raise MaskletError(f"`max_objects` must be 1 or more, not {self.max_objects}")
        if (count := len(self.prompts)) > (most := min(self.max_objects or MAX_BOXES, MAX_BOXES)):
            raise MaskletError(f"each box is an object, and {count} are more than the limit of {most}")
        if not 0 <= self.min_confidence <= 1:
            raise MaskletError(f"the minimum confidence must be from 0 to 1, not {self.min_confidence}")
        check_size(self.size)
        check_times(self.fps, self.start, self.end)
        if not self.remember >= 0:
            raise MaskletError(f"remember must be 0 seconds or more, not {self.remember}")

    @property
    def inapplicable(self) -> tuple[str, ...]:
        """The settings of the methods that are not in use."""
        return NOT_WITH_BOXES if self.boxes else MODEL_ONLY if self.model is None else STAGED_ONLY

    @property
    def prompts(self) -> list[BoxPrompt]:
        return list(map(BoxPrompt.of, [self.boxes] if isinstance(self.boxes, str) else self.boxes))


class Options(TypedDict, total=False):
    """`Settings` as keyword arguments, for type checkers."""

    preset: str
    classes: Sequence[str] | None
    min_confidence: float
    size: int | None
    vocabulary: str | None
    remember: float
    max_objects: int | None
    boxes: Sequence[BoxLike]
    fps: float | None
    start: float | None
    end: float | None
    detector: str | os.PathLike[str]
    segmenter: str | os.PathLike[str]
    classifier: str | os.PathLike[str]
    reid: str | os.PathLike[str]
    model: str | os.PathLike[str] | None
    sampling: str | None
    multi_scale: bool | None
