"""The set loss of DETR (Carion et al. 2020), for images in which not everything is labelled."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_area, box_convert, box_iou, generalized_box_iou

from masklet.models.modules.detector import class_probabilities, is_softmax_head

# These weights are DETR's.
_L1_WEIGHT = 5.0
_GIOU_WEIGHT = 2.0
_NO_OBJECT_WEIGHT = 0.1


def to_xyxy(boxes: Tensor) -> Tensor:
    """Convert boxes from (centre x, centre y, width, height) to (x0, y0, x1, y1)."""
    return box_convert(boxes, "cxcywh", "xyxy")


def set_losses(
    logits: Tensor, boxes: Tensor, true_boxes: Tensor, columns: Tensor, ignored: Tensor, exhaustive: Tensor
) -> dict[str, Tensor]:
    """Return the class loss and the box loss of one image, after Hungarian matching of queries to objects.

    An unmatched query is a negative only as far as the labels prove it. One that duplicates a true box is a
    negative for every class, and one inside an ignore region for none. Any other is a negative for the
    `exhaustive` classes, of which a sparsely labelled dataset has none.

    Args:
        logits: The class logits, (queries, outputs).
        boxes: The predicted boxes, (queries, 4). All boxes are (x0, y0, x1, y1) in [0, 1].
        true_boxes: The ground truth, (objects, 4).
        columns: Each object's output, (objects,).
        ignored: The boxes of the ignore regions, (regions, 4).
        exhaustive: For each label, whether all of its objects are labelled.
    """
    scores = class_probabilities(logits, len(exhaustive))
    box_cost = _L1_WEIGHT * torch.cdist(boxes, true_boxes, p=1) + _GIOU_WEIGHT * (
        1 - generalized_box_iou(boxes, true_boxes)
    )
    cost = (box_cost - scores[:, columns]).detach().nan_to_num().cpu().numpy()
    queries, objects = (torch.as_tensor(n, device=logits.device) for n in linear_sum_assignment(cost))
    columns = columns[objects]
    ious = box_iou(boxes.detach(), true_boxes)

    top_left = torch.maximum(boxes[:, None, :2], ignored[:, :2])
    bottom_right = torch.minimum(boxes[:, None, 2:], ignored[:, 2:])
    intersections = (bottom_right - top_left).clamp(min=0).prod(2)
    is_ignored = (intersections > 0.5 * box_area(boxes)[:, None]).any(1)
    negative = (exhaustive & ~is_ignored[:, None]) | (ious > 0.5).any(1, keepdim=True)
    negative[queries] = True
    negative[queries, columns] = False

    if is_softmax_head(logits, len(exhaustive)):
        allowed = functional.pad(~negative, (0, 1), value=True)
        allowed[queries, -1] = False
        weights = torch.full_like(logits[:, 0], _NO_OBJECT_WEIGHT).index_fill(0, queries, 1)
        cross_entropy = -logits.log_softmax(1).masked_fill(~allowed, -torch.inf).logsumexp(1)
        class_loss = (weights * cross_entropy).sum() / weights.sum()
    else:  # the varifocal loss that such heads are trained with: a score is to be its box's IoU
        target = torch.zeros_like(logits).index_put((queries, columns), ious[queries, objects])
        weights = 0.75 * scores.detach() ** 2 * negative + target
        class_loss = functional.binary_cross_entropy_with_logits(logits, target, weights, reduction="sum")
        class_loss = class_loss / max(len(true_boxes), 1)
    return {"class": class_loss, "box": box_cost[queries, objects].sum() / max(len(true_boxes), 1)}
