"""The tuned numbers of the memory tracker and of linking, and the presets that set them.

This module is light, since `--help` imports it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, NamedTuple

from masklet.errors import MaskletError, unknown_name_error


class _Range(NamedTuple):
    low: float
    high: float


_Share = Annotated[float, _Range(0, 1)]
_Seconds = Annotated[float, _Range(0, 60)]
_Factor = Annotated[float, _Range(0, 100)]
_Logit = Annotated[float, _Range(-100, 100)]


@dataclass(frozen=True)
class TrackingConfig:
    """The numbers that a preset stands for. The defaults are those of `balanced`.

    `tuning` changes any of them but `size`, which is a setting of its own. A result records them all.

    Raises:
        MaskletError: If a number is out of its range.
    """

    size: Annotated[int, _Range(128, 1600)] = 448
    """The short side, in pixels, at which the networks see a frame."""
    keyframe_gap_seconds: _Seconds = 0.27
    """The time between keyframes, in which objects are recalled. At 0, every frame is one."""
    detection_gap_seconds: Annotated[float, _Range(0.001, 60)] = 0.52
    """The time between passes of the detector."""
    survey_gap_seconds: _Seconds = 2.0
    """The time between two searches of a large frame's every tile for small objects."""
    max_tile_zoom: Annotated[int, _Range(1, 8)] = 3
    """The most tiles along each side of a frame. At 1, there are none."""
    change_levels: Annotated[int, _Range(0, 255)] = 24
    """The grey levels by which a pixel must differ to have changed. What has not changed costs no network."""

    keyframe_cells: Annotated[int, _Range(36, 8192)] = 720
    """The cells of 16×16 pixels that a keyframe's windows may have in all, and twice what one may have."""
    min_object_pixels: Annotated[int, _Range(16, 512)] = 60
    """A smaller object is enlarged to this size for the segmenter, as the square root of its box's area."""
    context: _Factor = 0.2
    """The margin around an object in its window, as a share of its size."""
    search_growth_per_second: _Factor = 0.5
    """How fast that share grows while the object is hidden."""
    velocity_seconds: Annotated[float, _Range(0.001, 60)] = 0.3
    """The time over which an object's velocity and size are averaged, and between its older memories."""
    extent_seconds: _Seconds = 0.0
    """For about how long a window still covers where a shrinking mask's lost part may come out again."""

    num_memories: Annotated[int, _Range(2, 7)] = 3
    """By how many frames an object is recalled, the anchor included."""
    min_memory_quality: _Share = 0.5
    """The quality that a mask needs to be memorized: the mean of its predicted IoU and its stability."""
    min_presence: _Logit = 4.5
    """The segmenter's logit that an object is in view, below which it counts as hidden."""
    return_presence: _Logit = 6.0
    """The logit that a hidden object needs to be back."""
    continuity_logits: _Logit = 5.0
    """What a sure mask adds to that logit by lying where it was expected, with the area that it had."""
    duplicate_overlap: _Share = 0.7
    """The share of a mask that better ones must cover for it to be their duplicate."""

    start_confidence: _Share = 0.6
    """The confidence that a detection needs to start a track."""
    match_iou: _Share = 0.3
    """The box IoU that a detection needs with a track, to be of the same object."""
    max_hidden_seconds: _Seconds = 1.0
    """For how long a hidden object is looked for. After that, only linking can bring its id back."""
    max_undetected_seconds: _Seconds = 2.0
    """For how long memory may hold an object that the detector no longer sees."""

    min_traced_score: _Share = 0.5
    """The score that a track needs to be looked for outside the keyframes, and before its first detection."""
    min_coasting_iou: _Share = 0.6
    """The IoU with its predicted box from which a lone object skips the keyframes between two detections."""
    propagation_pixels: Annotated[int, _Range(2500, 10**6)] = 28_000
    """The area of the crops in which masks are propagated between keyframes."""
    max_disagreement_frames: Annotated[float, _Range(0, 1000)] = 2.0
    """A mask is recalled between two keyframes if the share that they dispute, times their gap, is more.
    Above 40 frames a second, several frames count as one."""
    speck_share: _Share = 0.005
    """Parts and holes that are under this share of a mask's area are removed."""

    colour_weight: _Share = 0.7
    """The weight of colour, beside the embedding, in two tracklets' similarity. Grey footage has none."""
    near_similarity: _Share = 0.7
    """The similarity that a link needs if the object was near this place a moment ago."""
    return_similarity: _Share = 0.76
    """The similarity that it needs if the object vanished here, or on its way here, longer ago."""
    elsewhere_similarity: _Share = 0.95
    """The similarity that it needs if the object vanished somewhere else, or in another shot."""
    class_mismatch_penalty: _Share = 0.15
    """How much more it needs if the detector gave the two tracklets different classes."""
    max_link_distance: _Factor = 1.5
    """How far from where it is expected an object may come back, in object sizes."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, (low, high) = getattr(self, field.name), field.type.__metadata__[0]  # type: ignore[union-attr]
            is_whole = isinstance(field.default, int)
            if not (isinstance(value, int if is_whole else int | float) and low <= value <= high):
                kind = "a whole number" if is_whole else "a number"
                raise MaskletError(f"{field.name} must be {kind} from {low:g} to {high:g}, not {value!r}")

    def tuned(self, changes: Mapping[str, Any]) -> "TrackingConfig":
        """Return the config with some numbers changed, by name."""
        names = [field.name for field in fields(self) if field.name != "size"]
        for name in changes.keys() - names:
            raise unknown_name_error("tuned number", name, names)
        return replace(self, **changes)


PRESETS = {
    "accurate": TrackingConfig(
        keyframe_gap_seconds=0.17,
        detection_gap_seconds=0.35,
        min_coasting_iou=1,
        max_disagreement_frames=0.1,
        num_memories=4,
        keyframe_cells=2000,
        min_object_pixels=72,
        max_tile_zoom=4,
    ),
    "balanced": TrackingConfig(),
    "fast": TrackingConfig(
        size=320,
        keyframe_gap_seconds=0.52,
        keyframe_cells=340,
        max_disagreement_frames=4,
        context=0.22,
        min_object_pixels=40,
        num_memories=2,
        min_traced_score=0.7,
        propagation_pixels=10_000,
    ),
}


def _for_boxes(preset: str, **changes: Any) -> TrackingConfig:
    return replace(PRESETS[preset], context=0.22, search_growth_per_second=2.5, extent_seconds=2.0, **changes)


BOX_PRESETS = {
    "accurate": _for_boxes("accurate", keyframe_cells=2800, min_object_pixels=112, num_memories=7),
    "balanced": _for_boxes("balanced", keyframe_cells=1600, min_object_pixels=88, num_memories=4),
    "fast": _for_boxes("fast", keyframe_cells=640, min_object_pixels=64, num_memories=3),
}
"""With no detector to mend a mask or find a lost object, memory gets more to go by and searches wider."""

FUNCTION_PRESETS = {name: replace(preset, min_traced_score=0.5) for name, preset in PRESETS.items()}
"""What a user's own detector finds is wanted, even if its scores are modest."""

SAVED_DETECTION_PRESETS = {
    name: replace(preset, detection_gap_seconds=preset.keyframe_gap_seconds, min_coasting_iou=1)
    for name, preset in FUNCTION_PRESETS.items()
}
"""Detections that were made beforehand cost nothing, so every keyframe has them."""
