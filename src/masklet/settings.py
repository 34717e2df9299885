"""The options that decide a result. Each is declared once, here, for Python and for the command line.

This module is light, since `--help` imports it.
"""

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from masklet.config import BOX_PRESETS, FUNCTION_PRESETS, PRESETS, SAVED_DETECTION_PRESETS, TrackingConfig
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

MOTION = "motion"
"""The `detector` that finds what differs from a fixed camera's background."""
TRACKERS = ("memory", "unovost")
SAMPLINGS = ("dense", "sparse", "keyframes")
FINETUNABLE = ("detector", "segmenter", "reid")
MAX_BOXES = 100
MAX_IN_FRAME = 500
"""How many objects the detector may find in one frame."""
LABEL_FRAMES = 1200
"""How many frames `distill` labels at most, by default."""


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
    """What finds and tracks the objects. Each value is what messages call it."""

    DETECTOR = "`detector`"
    FUNCTION = "a `detector` that is a function"
    MOTION = "`detector` motion"
    DETECTIONS = "`detections`"
    BOXES = "`boxes`"
    TRACKER = "`tracker`"
    MODEL = "`model`"


WITH_OWN_CLASSES = (Mode.FUNCTION, Mode.MOTION, Mode.DETECTIONS)
"""The modes in which classes are kept as they come, with no vocabulary and no classifier."""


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


_WITH_DETECTOR = (Mode.DETECTOR,)
_WITH_DETECTIONS = (Mode.DETECTOR, *WITH_OWN_CLASSES)
_WITH_SEGMENTER = (*_WITH_DETECTIONS, Mode.BOXES)
_WITH_LINKING = (*_WITH_DETECTIONS, Mode.TRACKER, Mode.MODEL)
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
        "str | os.PathLike[str] | Detector | Callable[[Any], Any]",
        Option(
            "Finds objects. Or motion: whatever moves in front of a fixed camera.",
            (Mode.DETECTOR, Mode.FUNCTION, Mode.MOTION),
            str,
            panel=_NETWORKS_PANEL,
        ),
    ] = DEFAULT_DETECTOR
    """Or a function from an RGB array to `masklet.Detections` or `supervision.Detections`."""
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
    sampling: Annotated[
        str | None, Option("dense or sparse clips, or keyframes.", _WITH_MODEL, panel=_MODEL_PANEL)
    ] = None
    multi_scale: Annotated[
        bool | None,
        Option("Look at three sizes.", _WITH_MODEL, flag="--multi-scale/--single-scale", panel=_MODEL_PANEL),
    ] = None
    tracker: Annotated[
        "str | Tracker | None",
        Option(
            "memory (the default), or unovost: the 2019 paper as written.",
            (*_WITH_DETECTIONS, Mode.TRACKER),
            str | None,
        ),
    ] = None
    """Or a tracker of your own, in place of the detector, the segmenter and the classifier."""
    tuning: Annotated[
        Mapping[str, float] | Sequence[str],
        Option(
            "Change one of the preset's numbers.", cli_type=list[str], flag="--tune", metavar="NAME=NUMBER"
        ),
    ] = ()
    """Fields of `TrackingConfig`, as a dict or as a list of `"NAME=NUMBER"`."""
    detections: Annotated[
        str | os.PathLike[str] | None,
        Option(
            "Follow these: MOTChallenge's det.txt, COCO's JSON, or a folder of YOLO's labels.",
            (Mode.DETECTIONS,),
            str | None,
            metavar="PATH",
        ),
    ] = None
    region: Annotated[
        str | Sequence[float] | Sequence[Sequence[float]] | None,
        Option("Track only in this polygon.", _WITH_LINKING, str | None, metavar="X,Y,X,Y,X,Y..."),
    ] = None
    """Its corners in pixels of the upright frame: as pairs, one after the other, or as text."""

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise unknown_name_error("preset", self.preset, PRESETS)
        if isinstance(self.tracker, str) and self.tracker not in TRACKERS:
            raise unknown_name_error("tracker", self.tracker, TRACKERS)
        if self.sampling not in (None, *SAMPLINGS):
            raise unknown_name_error("sampling", str(self.sampling), SAMPLINGS)
        for name in unused_settings(self.mode):
            if getattr(self, name) != getattr(Settings, name):
                cause = "needs `model`" if self.mode is Mode.DETECTOR else f"has no use with {self.mode}"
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
        if self.tracker == "unovost" and self.mode in (Mode.MOTION, Mode.DETECTIONS):
            raise MaskletError(f"`tracker` unovost has no use with {self.mode}")
        _ = self.config, self.corners  # which check the tuning and the region

    @property
    def mode(self) -> Mode:
        """What finds and tracks the objects."""
        if self.boxes:
            return Mode.BOXES
        if not isinstance(self.tracker, str | None):
            return Mode.TRACKER
        if self.model is not None:
            return Mode.MODEL
        if self.detections is not None:
            return Mode.DETECTIONS
        if self.detector == MOTION:
            return Mode.MOTION
        is_whole = hasattr(self.detector, "identity") and hasattr(self.detector, "labels")
        return Mode.FUNCTION if callable(self.detector) and not is_whole else Mode.DETECTOR

    @property
    def corners(self) -> list[tuple[float, float]]:
        """The corners of the `region`, parsed."""
        return [] if self.region is None else parse_polygon(self.region, "region")

    @property
    def tuned_numbers(self) -> dict[str, float]:
        """The `tuning`, parsed."""
        if isinstance(self.tuning, Mapping):
            return dict(self.tuning)
        return dict(map(_parse_tuning, [self.tuning] if isinstance(self.tuning, str) else self.tuning))

    @property
    def config(self) -> TrackingConfig:
        """The preset's numbers, with `size` and `tuning` applied."""
        presets = {
            Mode.BOXES: BOX_PRESETS,
            Mode.MOTION: BOX_PRESETS,
            Mode.FUNCTION: FUNCTION_PRESETS,
            Mode.DETECTIONS: SAVED_DETECTION_PRESETS,
        }
        preset = presets.get(self.mode, PRESETS)[self.preset]
        return replace(preset, size=self.size or preset.size).tuned(self.tuned_numbers)

    @property
    def prompts(self) -> list[BoxPrompt]:
        """The `boxes`, parsed."""
        return list(map(BoxPrompt.parse, [self.boxes] if isinstance(self.boxes, str) else self.boxes))

    def for_video(self, **given: Any) -> "Settings":
        """Return the settings with those of one video in their place. One that is None changes nothing."""
        changes = {name: value for name, value in given.items() if value is not None}
        if changes.get("boxes"):  # the pipeline's other settings serve its other videos
            changes |= {name: getattr(Settings, name) for name in unused_settings(Mode.BOXES)}
        elif "detections" in changes:
            changes |= {name: getattr(Settings, name) for name in unused_settings(Mode.DETECTIONS)}
        return replace(self, **changes)


OPTIONS: dict[str, Option] = {field.name: field.type.__metadata__[0] for field in fields(Settings)}  # type: ignore[union-attr]


def unused_settings(mode: Mode) -> list[str]:
    """Return the names of the settings that have no use in a mode."""
    return [name for name, option in OPTIONS.items() if mode not in option.modes]


def _parse_tuning(text: str) -> tuple[str, float]:
    name, _, number = text.partition("=")
    try:
        value = float(number)
    except ValueError:
        raise MaskletError(f"`tuning` must be NAME=NUMBER, such as num_memories=5, not {text!r}") from None
    return name.strip(), int(value) if value.is_integer() else value


def parse_polygon(given: Any, name: str) -> list[tuple[float, float]]:
    """Read three or more corners, as pairs, one number after the other or text, or raise `MaskletError`."""
    try:
        items: Any = given.split(",") if isinstance(given, str) else given
        is_flat = isinstance(items[0], str) or not hasattr(items[0], "__len__")
        corners = zip(items[::2], items[1::2], strict=True) if is_flat else items
        points = [(float(x), float(y)) for x, y in corners]
    except (IndexError, TypeError, ValueError):
        points = []
    if len(points) < 3 or not all(abs(value) <= 1e6 for point in points for value in point):
        raise MaskletError(
            f"`{name}` must be three or more corners in pixels, as X,Y,X,Y,X,Y, not {given!r:.80}"
        )
    return points


def check_size(size: int | None) -> None:
    if size is not None and not 128 <= size <= 1600:
        raise MaskletError(f"`size` must be from 128 to 1600 pixels, not {size}")


def check_times(fps: float | None, start: float | None, end: float | None) -> None:
    if fps is not None and not 0 < fps <= 1e6:
        raise MaskletError(f"`fps` must be above 0 and at most a million, not {fps}")
    if not 0 <= (start or 0) < (math.inf if end is None else end):
        raise MaskletError("`start` must be 0 seconds or more, and `end` later than that")
