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

from masklet.models.modules.hiera import NATIVE_CELLS
from masklet.models.modules.layers import composed
from masklet.models.regions import STEPS_PER_CELL

_Rotation = tuple[Tensor, Tensor]
"""The cosines and sines by which tokens are rotated, each of shape (tokens, channels / 2)."""

_INPUT_POSITION_WEIGHT = 0.1
_SINE_TEMPERATURE = 10_000
_REACH_STEPS = 2 * NATIVE_CELLS * STEPS_PER_CELL  # from the middle of a window, in the tables of positions


def attend_to_memory(
    model: Any, features: Tensor, cells: Tensor, tokens: Tensor, places: Tensor, ranks: Tensor
) -> Tensor:
    """Condition a window's features on the memories of one object.

    Places are whole numbers of steps, x and y, from the middle of the window. Their encodings are looked up,
    which is quicker than computing them, and as exact in half precision.

    Args:
        model: A `Sam2VideoModel`.
        features: (cells, channels): the window's features at stride 16.
        cells: (cells, 2): the place of each.
        tokens: (n, 64): the tokens of all the memories.
        places: (n, 2): the place of each.
        ranks: (n,): which memory each token is of. 0 is the prompted frame's, and 1 the latest.
    """
    attention = model.memory_attention
    in_cells = torch.arange(-_REACH_STEPS, _REACH_STEPS + 1, device=tokens.device)[:, None] / STEPS_PER_CELL
    angles = in_cells * attention.rotary_emb.inv_freq
    cos, sin = angles.cos(), angles.sin()
    cells, places = (each.clamp(-_REACH_STEPS, _REACH_STEPS) + _REACH_STEPS for each in (cells, places))
    rotation, key_rotation = ((_look_up(cos, at), _look_up(sin, at)) for at in (cells, places))

    x = features + _look_up(
        _INPUT_POSITION_WEIGHT * _sine_positions(in_cells, model.hidden_dim), cells.flip(1)
    )
    times = model.memory_temporal_positional_encoding[:, 0, 0].roll(1, 0)  # the prompted frame's is last
    keys = tokens + _look_up(_sine_positions(in_cells, model.mem_dim), places.flip(1)) + times[ranks]
    for layer in attention.layers:
        normed = layer.layer_norm1(x)
        x = x + _rotary_attention(layer.self_attn, normed, normed, normed, rotation, rotation)
        normed = layer.layer_norm2(x)
        x = x + _rotary_attention(layer.cross_attn_image, normed, keys, tokens, rotation, key_rotation)
        x = x + layer.linear2(layer.activation(layer.linear1(layer.layer_norm3(x))))
    return attention.layer_norm(x)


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
    return composed(layer.v_proj, layer.o_proj)(weights @ values)


def _look_up(table: Tensor, places: Tensor) -> Tensor:
    """Return, side by side, the rows of a table for the two coordinates of each of (n, 2) places."""
    return functional.embedding(places, table).reshape(-1, 2 * int(table.shape[1]))


def _project_and_rotate(linear: nn.Linear, x: Tensor, rotation: _Rotation) -> Tensor:
    """Apply a linear layer, and rotate each pair of neighbouring channels.

    The result has all the even channels first, which is quicker and changes no dot product.
    """
    even, odd = (functional.linear(x, linear.weight[i::2], linear.bias[i::2]) for i in (0, 1))
    cos, sin = rotation
    return torch.cat([even * cos - odd * sin, odd * cos + even * sin], 1)


def _sine_positions(in_cells: Tensor, channels: int) -> Tensor:
    """Return one axis's half of DETR's sine encoding, for (n, 1) offsets from the middle of SAM's grid."""
    channel = torch.arange(channels // 2, device=in_cells.device)
    frequencies = _SINE_TEMPERATURE ** (-4 * (channel // 2) / channels)
    phases = channel % 2 * math.pi / 2  # every other one is a cosine
    return (2 * math.pi * (0.5 + (in_cells + 1) / NATIVE_CELLS) * frequencies + phases).sin()
