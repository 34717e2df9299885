"""Compare one predicted frame with its ground truth, by masks or by boxes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pycocotools import mask as coco

from masklet.structures.boxes import box_ious
from masklet.structures.masks import Rle
from masklet.structures.tracks import Frame


class FrameIous(NamedTuple):
    """A frame's predictions, with a row for each."""

    ids: Sequence[int]
    ious: Sequence[Sequence[float]]
    """Each prediction's IoUs with the ground truth's objects."""
    shares_in_void: Sequence[float]


def without_overlaps(prediction: Frame, truth: Frame) -> Frame:
    """Return the predicted frame with its overlaps resolved, unless the ground truth has overlaps too.

    DAVIS and MOTS give each pixel to one object, so predictions are held to that where the ground truth is.
    """
    disjoint = prediction.disjoint()
    return disjoint if disjoint is prediction or truth.disjoint() is truth else prediction


def void_regions(truth: Frame) -> list[Rle]:
    """Return the void, where predictions are neither right nor wrong: ignore regions and crowds."""
    crowds = [mask for track, mask in zip(truth.tracks, truth.masks, strict=True) if track.crowd]
    return [*truth.ignore, *crowds]


def compare_masks(frame: Frame, truth: Frame) -> FrameIous:
    """Compare masks, after resolving the overlaps among the predicted ones."""
    rows = _mask_ious(frame, truth, with_itself=True)
    void_column = len(truth.tracks)
    predictions_overlap = any(any(row[void_column + 1 :][:i]) for i, row in enumerate(rows))
    if predictions_overlap:
        frame = without_overlaps(frame, truth)
        rows = _mask_ious(frame, truth, with_itself=False)
    return FrameIous(frame.ids, [row[:void_column] for row in rows], [row[void_column] for row in rows])


def compare_boxes(frame: Frame, truth: Frame) -> FrameIous:
    """Compare boxes. A side that has masks gives the boxes around them."""
    boxes = frame.exact_boxes
    ious = box_ious(boxes, truth.exact_boxes).tolist()
    if truth.video.boxes_only or not (regions := void_regions(truth)):
        return FrameIous(frame.ids, ious, [0.0] * len(frame))
    boxes[:, 2:] -= boxes[:, :2]
    filled = coco.frPyObjects(boxes, truth.video.height, truth.video.width)
    void: Any = Rle.union(regions).to_coco()
    return FrameIous(frame.ids, ious, coco.iou(filled, [void], [1])[:, 0].tolist())


def _mask_ious(frame: Frame, truth: Frame, with_itself: bool) -> Sequence[list[float]]:
    """Return a row for each predicted mask, from one call to pycocotools.

    A row holds the mask's IoUs with the ground truth masks, then the share of it that lies in the void, and
    then, if `with_itself`, its IoUs with the predicted masks.
    """
    predicted = [mask.to_coco() for mask in frame.masks]
    regions = void_regions(truth)
    void_mask = Rle.union(regions) if regions else Rle.empty(frame.video.height, frame.video.width)
    columns: list[Any] = [mask.to_coco() for mask in (*truth.masks, void_mask)]
    if with_itself:
        columns += predicted
    crowd = [0] * len(columns)
    crowd[len(truth.masks)] = 1
    return coco.iou(predicted, columns, crowd).tolist()
