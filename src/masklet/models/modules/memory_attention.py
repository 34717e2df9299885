"""SAM 2's memory attention (Ravi et al. 2024, §4), on the weights of transformers' model.

The stock one needs every memory to have the current frame's grid. Here each memory token brings its own
coordinates, so a window of any size can attend to memories of other windows, lined up with the object.
The object pointers are left out: among the few tokens of a small window they outweigh the rest.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

NATIVE_CELLS = 64
"""The side of the grid of coarse features that SAM 2 was trained on."""

_Rotation = tuple[Tensor, Tensor]
"""The cosines and sines by which tokens are rotated, each of shape (tokens, channels / 2)."""

_INPUT_POSITION_WEIGHT = 0.1
_SINE_TEMPERATURE = 10_000


def cell_coordinates(features: Tensor) -> Tensor:
    """Return the x and y of each cell of (1, channels, height, width) features: (height, width, 2)."""
    height, width = features.shape[2:]
    x = torch.arange(width, device=features.device)[None].expand(height, width)
    y = torch.arange(height, device=features.device)[:, None].expand(height, width)
    return torch.stack([x, y], -1).float()


def attend_to_memory(
    model: Any, features: Tensor, tokens: Tensor, coordinates: Tensor, ranks: Tensor
) -> Tensor:
    """Condition (1, channels, height, width) features on the memories of one object.

    Args:
        model: A `Sam2VideoModel`.
        features: The window's features at stride 16.
        tokens: (n, 64): the tokens of all the memories.
        coordinates: (n, 2): each token's x and y, in cells of this window.
        ranks: (n,): which memory each token is of. 0 is the prompted frame's, and 1 the latest.
    """
    attention, (height, width) = model.memory_attention, features.shape[2:]
    cells = cell_coordinates(features).flatten(0, 1)
    x = features[0].flatten(1).T
    x = x + _INPUT_POSITION_WEIGHT * _sine_positions(cells, height, width, model.hidden_dim)

    times = model.memory_temporal_positional_encoding[:, 0, 0].roll(1, 0)  # the prompted frame's is last
    keys = tokens + _sine_positions(coordinates, height, width, model.mem_dim) + times[ranks]
    rotation, key_rotation = _rotation(model, cells), _rotation(model, coordinates)

    for layer in attention.layers:
        normed = layer.layer_norm1(x)
        x = x + _rotary_attention(layer.self_attn, normed, normed, normed, rotation, rotation)
        normed = layer.layer_norm2(x)
        x = x + _rotary_attention(layer.cross_attn_image, normed, keys, tokens, rotation, key_rotation)
        x = x + layer.linear2(layer.activation(layer.linear1(layer.layer_norm3(x))))
    return attention.layer_norm(x).T.reshape(features.shape)


def _rotary_attention(
    layer: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_rotation: _Rotation,
    key_rotation: _Rotation,
) -> Tensor:
    """Compute attention with one head, as all of SAM 2's checkpoints have, on (tokens, channels).

    Averaging is linear, so the values are projected after it, where they are fewer and narrower.
    """
    queries = _project_and_rotate(layer.q_proj, queries, query_rotation)
    keys = _project_and_rotate(layer.k_proj, keys, key_rotation)
    weights = (layer.scaling * queries @ keys.T).softmax(-1)
    projection = layer.o_proj.weight @ layer.v_proj.weight
    return functional.linear(weights @ values, projection, layer.o_proj(layer.v_proj.bias))


def _rotation(model: Any, coordinates: Tensor) -> _Rotation:
    """Return the axial rotary position embedding (RoPE) of (n, 2) cells."""
    angles = (coordinates[..., None] * model.memory_attention.rotary_emb.inv_freq).flatten(1)
    return angles.cos(), angles.sin()


def _project_and_rotate(linear: nn.Linear, x: Tensor, rotation: _Rotation) -> Tensor:
    """Apply a linear layer, and rotate each pair of neighbouring channels.

    The result has all the even channels first, which is quicker and changes no dot product.
    """
    even, odd = (functional.linear(x, linear.weight[i::2], linear.bias[i::2]) for i in (0, 1))
    cos, sin = rotation
    return torch.cat([even * cos - odd * sin, odd * cos + even * sin], 1)


def _sine_positions(cells: Tensor, height: int, width: int, channels: int) -> Tensor:
    """Return DETR's sine encoding of (n, 2) cells of a window in the middle of SAM's own grid, y first."""
    x, y = cells.unbind(1)
    turns = 0.5 + torch.stack([y + 1 - height / 2, x + 1 - width / 2], 1) / NATIVE_CELLS
    channel = torch.arange(channels // 2, device=x.device)
    frequencies = _SINE_TEMPERATURE ** (-4 * (channel // 2) / channels)
    phases = channel % 2 * math.pi / 2  # every other one is a cosine
    return (2 * math.pi * turns[..., None] * frequencies + phases).sin().flatten(1)
