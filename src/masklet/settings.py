"""The options that decide a result. Each is declared once, here, for Python and for the command line.

This module is light, since `--help` imports it.
"""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from masklet.errors import MaskletError, unknown_name_error

if TYPE_CHECKING:
    from masklet.models.protocols import Classifier, Detector, Embedder, Segmenter
    from masklet.trackers.protocol import Tracker

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_SEGMENTER = "facebook/sam2.1-hiera-tiny"
DEFAULT_CLASSIFIER = "timm/resnet50.a1_in1k"
DEFAULT_REID = "facebook/dinov2-small"
DEFAULT_CHECKPOINTS = {
    "detector": DEFAULT_DETECTOR,
    "segmenter": DEFAULT_SEGMENTER,
    "classifier": DEFAULT_CLASSIFIER,
    "reid": DEFAULT_REID,
}
COMPONENTS = (*DEFAULT_CHECKPOINTS, "model", "tracker")
"""The settings that name a checkpoint or hold an instance."""

SAMPLINGS = ("dense", "sparse")
FINETUNABLE = ("detector", "segmenter", "reid")
MAX_BOXES = 100
MAX_IN_FRAME = 500
"""How many objects the detector may find in one frame."""
LABEL_FRAMES = 1200
"""How many frames `distill` labels at most, by default."""


@dataclass(frozen=True)
class Preset:
    """How much work a frame gets."""

    size: int
    """The short side, in pixels, at which the networks see a frame."""
    segmenter_scales: tuple[tuple[float, float], ...]
    """The heights and widths at which the segmenter may see a region, as multiples of the size."""
    max_keyframe_gap_seconds: float
    """The longest time between keyframes while anything changes. At 0, every frame is one."""
    flow_pixels: int
    """The area of the thumbnails on which optical flow is computed."""
    min_keyframe_gap_frames: int = 4
    """Keyframes this close get none between them, whatever came or went."""
    patience: float = 2.5
    """The disagreement between two keyframes' masks, times the frames between, that needs no new mask."""
    propagation_pixels: int = 28_000
    """The area of the crops in which masks are propagated between keyframes."""
    num_memories: int = 3
    """By how many frames an object that the user boxed is recalled, the box's own included."""

    def segmenter_shapes(self, size: int) -> list[tuple[int, int]]:
        """Return the segmenter's input shapes in pixels."""
        return [(32 * round(size * h / 32), 32 * round(size * w / 32)) for h, w in self.segmenter_scales]


_SQUARE = ((1, 1),)
_SQUARE_OR_OBLONG = (1, 1), (1, 1.5), (1.5, 1)
PRESETS = {
    "accurate": Preset(
        448, _SQUARE_OR_OBLONG, max_keyframe_gap_seconds=0, flow_pixels=240 * 427, num_memories=7
    ),
    "balanced": Preset(448, _SQUARE_OR_OBLONG, max_keyframe_gap_seconds=0.5, flow_pixels=180 * 320),
    "fast": Preset(
        320,
        _SQUARE,
        max_keyframe_gap_seconds=0.5,
        flow_pixels=135 * 240,
        min_keyframe_gap_frames=7,
        propagation_pixels=20_000,
        num_memories=2,
    ),
}


class BoxPrompt(NamedTuple):
    """A box that the user drew around an object."""

    frame: int
    """The frame's number in the source."""
    box: tuple[float, ...]
    """x0, y0, x1, y1 in pixels of the upright frame."""
    label: str

    @classmethod
    def parse(cls, given: "BoxLike") -> "BoxPrompt":
        """Read a box in either form, or raise `MaskletError`."""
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


class Mode(StrEnum):
    """What finds and tracks the objects. Each but the default is named after the setting that chooses it."""

    STAGED = "staged"
    BOXES = "boxes"
    TRACKER = "tracker"
    MODEL = "model"


class Option(NamedTuple):
    """Describes a field of `Settings`, for checking it and for the command line."""

    help: str | None
    """Without one, the command line has no such option."""
    modes: Collection[Mode] = tuple(Mode)
    """The modes in which it has a use."""
    cli_type: Any = None
    """The type to parse it as, if that is not the field's own."""
    flag: str | None = None
    metavar: str | None = None
    panel: str | None = None


_WITH_DETECTOR = (Mode.STAGED,)
_WITH_SEGMENTER = (Mode.STAGED, Mode.BOXES)
_WITH_LINKING = (Mode.STAGED, Mode.TRACKER, Mode.MODEL)
_WITH_MODEL = (Mode.MODEL,)
_NETWORKS_PANEL = "Networks (a name on the Hugging Face hub, or a folder)"
_MODEL_PANEL = "A trained model, in place of the detector and the segmenter"


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `masklet.run` and `masklet.Pipeline`, which a result records.

    They are the options of the `run` command. Each model may also be an instance of its protocol.

    Raises:
        MaskletError: If a value is out of range, or has no use beside the others.
    """

    preset: Annotated[str, Option(", ".join(PRESETS) + ".", _WITH_SEGMENTER)] = "balanced"
    classes: Annotated[
        Sequence[str] | None, Option("Keep only these classes, such as person,dog.", cli_type=str | None)
    ] = None
    min_confidence: Annotated[float, Option("Drop tracks below this.", _WITH_LINKING)] = 0.5
    size: Annotated[
        int | None, Option("The short side that the networks see, in pixels.", (*_WITH_SEGMENTER, Mode.MODEL))
    ] = None
    vocabulary: Annotated[
        str | None, Option("coco+animals (the default), coco, ytvis2019, ytvis2021 or ovis.", _WITH_DETECTOR)
    ] = None
    remember: Annotated[float, Option("Seconds for which a lost id can come back.", _WITH_LINKING)] = 20.0
    max_objects: Annotated[int | None, Option("In a closed arena: never more ids than this.")] = None
    boxes: Annotated[
        Sequence[BoxLike],
        Option(
            "Follow the object in this box. One for each.",
            cli_type=list[str],
            flag="--box",
            metavar="FRAME:X0,Y0,X1,Y1:LABEL",
        ),
    ] = ()
    fps: Annotated[float | None, Option("Frames a second; 24 for folders, a file's own times.")] = None
    start: Annotated[float | None, Option("Begin here: 90, or 1:30.", metavar="TIME")] = None
    end: Annotated[float | None, Option("Stop before this time.", metavar="TIME")] = None
    detector: Annotated[
        "str | os.PathLike[str] | Detector",
        Option("Finds boxes.", _WITH_DETECTOR, str, panel=_NETWORKS_PANEL),
    ] = DEFAULT_DETECTOR
    segmenter: Annotated[
        "str | os.PathLike[str] | Segmenter",
        Option("A SAM 2 model.", _WITH_SEGMENTER, str, panel=_NETWORKS_PANEL),
    ] = DEFAULT_SEGMENTER
    classifier: Annotated[
        "str | os.PathLike[str] | Classifier",
        Option("An ImageNet model.", _WITH_DETECTOR, str, panel=_NETWORKS_PANEL),
    ] = DEFAULT_CLASSIFIER
    reid: Annotated[
        "str | os.PathLike[str] | Embedder",
        Option("Tells objects apart.", _WITH_LINKING, str, panel=_NETWORKS_PANEL),
    ] = DEFAULT_REID
    model: Annotated[
        str | os.PathLike[str] | None,
        Option("A folder from masklet train.", _WITH_MODEL, str | None, panel=_MODEL_PANEL),
    ] = None
    sampling: Annotated[str | None, Option("dense or sparse clips.", _WITH_MODEL, panel=_MODEL_PANEL)] = None
    multi_scale: Annotated[
        bool | None,
        Option("Look at three sizes.", _WITH_MODEL, flag="--multi-scale/--single-scale", panel=_MODEL_PANEL),
    ] = None
    tracker: Annotated["Tracker | None", Option(None, (Mode.TRACKER,))] = None
    """A tracker of your own, in place of the detector, the segmenter and the classifier."""

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise unknown_name_error("preset", self.preset, PRESETS)
        if self.sampling not in (None, *SAMPLINGS):
            raise unknown_name_error("sampling", str(self.sampling), SAMPLINGS)
        for name in unused_settings(self.mode):
            if getattr(self, name) != getattr(Settings, name):
                cause = "needs `model`" if self.mode is Mode.STAGED else f"has no use with `{self.mode}`"
                raise MaskletError(f"`{name}` {cause}")
        if self.max_objects is not None and self.max_objects < 1:
            raise MaskletError(f"`max_objects` must be 1 or more, not {self.max_objects}")
        count, limit = len(self.prompts), min(self.max_objects or MAX_BOXES, MAX_BOXES)
        if count > limit:
            raise MaskletError(f"each box is an object, and {count} are more than the limit of {limit}")
        if not 0 <= self.min_confidence <= 1:
            raise MaskletError(f"`min_confidence` must be from 0 to 1, not {self.min_confidence}")
        check_size(self.size)
        check_times(self.fps, self.start, self.end)
        if not self.remember >= 0:
            raise MaskletError(f"`remember` must be 0 seconds or more, not {self.remember}")

    @property
    def mode(self) -> Mode:
        """What finds and tracks the objects."""
        if self.boxes:
            return Mode.BOXES
        if self.tracker is not None:
            return Mode.TRACKER
        return Mode.STAGED if self.model is None else Mode.MODEL

    @property
    def prompts(self) -> list[BoxPrompt]:
        """The `boxes`, parsed."""
        return list(map(BoxPrompt.parse, [self.boxes] if isinstance(self.boxes, str) else self.boxes))

    def for_video(self, **given: Any) -> "Settings":
        """Return the settings with those of one video in their place. One that is None changes nothing."""
        changes = {name: value for name, value in given.items() if value is not None}
        if changes.get("boxes"):  # the pipeline's other settings serve its other videos
            changes |= {name: getattr(Settings, name) for name in unused_settings(Mode.BOXES)}
        return replace(self, **changes)


OPTIONS: dict[str, Option] = {field.name: field.type.__metadata__[0] for field in fields(Settings)}  # type: ignore[union-attr]


def unused_settings(mode: Mode) -> list[str]:
    """Return the names of the settings that have no use in a mode."""
    return [name for name, option in OPTIONS.items() if mode not in option.modes]


def check_size(size: int | None) -> None:
    if size is not None and not 128 <= size <= 1600:
        raise MaskletError(f"`size` must be from 128 to 1600 pixels, not {size}")


def check_times(fps: float | None, start: float | None, end: float | None) -> None:
    if fps is not None and not 0 < fps <= 1e6:
        raise MaskletError(f"`fps` must be above 0 and at most a million, not {fps}")
    if not 0 <= (start or 0) < (math.inf if end is None else end):
        raise MaskletError("`start` must be 0 seconds or more, and `end` later than that")
