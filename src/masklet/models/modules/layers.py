"""Layers on (tokens, channels) matrices, the form that OpenVINO runs best at any number of tokens."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Linear(NamedTuple):
    """A linear layer whose weights are derived from other layers'. Compiling folds the derivation away."""

    weight: Tensor
    bias: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


def conv_as_linear(conv: nn.Conv2d) -> Linear:
    """Return the linear layer that a 1×1 convolution applies to each pixel."""
    assert conv.bias is not None
    return Linear(conv.weight.flatten(1), conv.bias)


def composed(first: Linear | nn.Linear, second: Linear | nn.Linear) -> Linear:
    """Return one linear layer that does what two do in turn."""
    return Linear(second.weight @ first.weight, second(first.bias))


def layer_norm(norm: nn.LayerNorm, x: Tensor) -> Tensor:
    """Normalize tokens by a layer that would take its channels first."""
    return functional.layer_norm(x, norm.normalized_shape, norm.weight, norm.bias, norm.eps)


def cell_coordinates(features: Tensor) -> Tensor:
    """Return the column and the row of each cell of (rows, columns, channels) features: (cells, 2)."""
    rows, columns = features.shape[:2]
    cells = torch.arange(rows * columns, device=features.device)
    return torch.stack([cells % columns, cells // columns], -1)


def attention(inputs: Iterable[Tensor], heads: int) -> Tensor:
    """Compute unmasked attention, given queries, keys and values of shape (batch, tokens, channels).

    It is written out, since OpenVINO 2026.5 miscompiles PyTorch's fused attention if that has a single head.
    """
    queries, keys, values = inputs
    batch, width = queries.shape[0], int(queries.shape[2]) // heads
    queries, keys, values = (
        x.reshape(batch, -1, heads, width).transpose(1, 2) for x in (queries, keys, values)
    )
    weights = (queries @ keys.transpose(2, 3) * width**-0.5).softmax(-1)
    return (weights @ values).transpose(1, 2).reshape(batch, -1, heads * width)
