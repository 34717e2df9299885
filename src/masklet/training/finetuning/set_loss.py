"""The set loss of DETR (Carion et al. 2020), for pictures in which not everything is labelled."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_area, box_convert, box_iou, generalized_box_iou

from masklet.models.modules.detector import class_probabilities, is_softmax_head

_L1, _GIOU, _NO_OBJECT = 5.0, 2.0, 0.1  # DETR's weights


def corners(boxes: Tensor) -> Tensor:
    """From centres and sizes."""
    return box_convert(boxes, "cxcywh", "xyxy")


def set_losses(
    logits: Tensor, boxes: Tensor, true: Tensor, columns: Tensor, ignored: Tensor, complete: Tensor
) -> dict[str, Tensor]:
    """Each true box gets one query. The others are told only what the labels prove them not to be.

    One that repeats a true box is of no class, and nothing is known of one inside an `ignored` box.
    Any other is of none of the classes that are `complete`, which in a sparsely labelled set are none.
    """
    scores = class_probabilities(logits, len(complete))
    misplacement = _L1 * torch.cdist(boxes, true, p=1) + _GIOU * (1 - generalized_box_iou(boxes, true))
    cost = (misplacement - scores[:, columns]).detach().nan_to_num().cpu().numpy()
    queries, objects = (torch.as_tensor(n, device=logits.device) for n in linear_sum_assignment(cost))
    columns, overlaps = columns[objects], box_iou(boxes.detach(), true)

    shared = torch.minimum(boxes[:, None, 2:], ignored[:, 2:]) - torch.maximum(
        boxes[:, None, :2], ignored[:, :2]
    )
    unknown = (shared.clamp(min=0).prod(2) > 0.5 * box_area(boxes)[:, None]).any(1)
    ruled_out = (complete & ~unknown[:, None]) | (overlaps > 0.5).any(1, keepdim=True)
    ruled_out[queries] = True
    ruled_out[queries, columns] = False

    if is_softmax_head(logits, len(complete)):
        allowed = functional.pad(~ruled_out, (0, 1), value=True)
        allowed[queries, -1] = False
        weights = torch.full_like(logits[:, 0], _NO_OBJECT).index_fill(0, queries, 1)
        surprise = -logits.log_softmax(1).masked_fill(~allowed, -torch.inf).logsumexp(1)
        naming = (weights * surprise).sum() / weights.sum()
    else:  # the varifocal loss that such heads are trained with: a score is to be its box's IoU
        target = torch.zeros_like(logits).index_put((queries, columns), overlaps[queries, objects])
        weights = 0.75 * scores.detach() ** 2 * ruled_out + target
        naming = functional.binary_cross_entropy_with_logits(logits, target, weights, reduction="sum")
        naming = naming / max(len(true), 1)
    return {"class": naming, "box": misplacement[queries, objects].sum() / max(len(true), 1)}
