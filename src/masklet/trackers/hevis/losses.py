"""The losses of §3.2 and §3.4 on one clip, except that of the flows.

The ground truth is `ids` of shape (T, H, W): 0 is the background, −1 is to be ignored, and n is object n.
"""

import torch
from torch import Tensor
from torch.nn import functional

from masklet.trackers.hevis.config import STRIDE
from masklet.trackers.hevis.network import Maps, precision

_ALPHA = 10  # Eq. 14


def segmentation_losses(maps: Maps, ids: Tensor, classes: Tensor) -> dict[str, Tensor]:
    """Return the terms of Eq. 17, which are to be summed as they are.

    `classes[n - 1]` is the class of object n, or −1 if it is unknown.
    """
    objects = torch.arange(1, len(classes) + 1, device=ids.device)
    known = ~_cells(ids[None] < 0)[0]
    inside = _cells(ids == objects[:, None, None, None])[:, known]
    shown = inside.any(1)
    inside, classes = inside[shown], classes[shown]

    def cells(x: Tensor) -> Tensor:
        return x.flatten(1)[:, known]

    losses = {"foreground": foreground_loss(maps.foreground[0], ids)}
    membership = gaussians(cells(maps.embedding), cells(precision(maps)), inside)
    losses["spike"] = spike_loss(cells(maps.spike)[0], membership.detach(), inside)
    if len(inside):
        losses["smoothness"] = _ALPHA * smoothness_loss(cells(maps.log_precision), inside)
        losses["lovasz"] = lovasz_hinge(2 * membership - 1, inside)
    if (named := classes >= 0).any():
        losses["class"] = class_loss(cells(maps.classes), inside[named], classes[named])
    return losses


def _cells(masks: Tensor) -> Tensor:
    """Reduce masks (n, T, H, W) to the cells that each mostly covers, as (n, cells)."""
    return (functional.avg_pool2d(masks.float(), STRIDE) > 0.5).flatten(1)


def _means(values: Tensor, inside: Tensor) -> Tensor:
    """Average (channels, cells) over each row of (objects, cells), as (objects, channels)."""
    return (inside / inside.sum(1, keepdim=True)) @ values.T


def gaussians(embedding: Tensor, precisions: Tensor, inside: Tensor) -> Tensor:
    """Return each cell's probability of belonging to each object (Eq. 7), as (objects, cells).

    μ and Σ⁻¹ are the means over the object's cells (Eq. 6). The density's constant is left out, so that the
    peak is 1 and the threshold ω means the same for every Σ.
    """
    distances = (embedding - _means(embedding, inside)[..., None]).square()
    return torch.exp(-0.5 * (_means(precisions, inside)[..., None] * distances).sum(1))


def spike_loss(logits: Tensor, membership: Tensor, inside: Tensor) -> Tensor:
    """The first term of Eq. 14, negated: S is to predict a cell's membership of its own object, or else 0.

    Each object weighs as much as the background, however small it is.
    """
    errors = functional.binary_cross_entropy_with_logits(
        logits, (membership * inside).sum(0), reduction="none"
    )
    regions = torch.cat([inside, ~inside.any(0, keepdim=True)])
    return ((regions * errors).sum(1) / regions.sum(1).clamp(min=1)).mean()


def smoothness_loss(log_precision: Tensor, inside: Tensor) -> Tensor:
    """The second term of Eq. 14: all cells of an object are to agree on Σ, since any may become its spike."""
    deviations = (log_precision - _means(log_precision, inside)[..., None]).square().mean(1)
    return ((deviations * inside).sum(1) / inside.sum(1)).mean()


def lovasz_hinge(logits: Tensor, inside: Tensor) -> Tensor:
    """L_hiera (Eq. 15): the convex extension of 1 − IoU (Berman et al., 2018), averaged over the objects."""
    errors, order = (1 - torch.where(inside, logits, -logits)).sort(1, descending=True)
    hits = inside.gather(1, order)
    size = hits.sum(1, keepdim=True)
    jaccard = 1 - (size - hits.cumsum(1)) / (size + (~hits).cumsum(1))
    return (errors.relu() * jaccard.diff(dim=1, prepend=torch.zeros_like(size))).sum(1).mean()


def foreground_loss(logits: Tensor, ids: Tensor) -> Tensor:
    """The semantic cross-entropy (§3.4) has two factors. This is the first: object or background.

    It is taken after enlarging the logits as inference does, so that edges come out finer than a cell.
    """
    enlarged = functional.interpolate(logits[None], ids.shape[1:], mode="bilinear")[0]
    return functional.binary_cross_entropy_with_logits(enlarged, (ids > 0).float(), (ids >= 0).float())


def class_loss(logits: Tensor, inside: Tensor, classes: Tensor) -> Tensor:
    """The second factor of the semantic cross-entropy: which class, given an object."""
    return -(logits.log_softmax(0)[classes] * inside).sum() / inside.shape[1]
