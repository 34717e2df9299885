"""SAM 2's image encoder (Hiera, Ryali et al. 2023) and its neck, on the weights of transformers' model.

Tokens are kept as one (tokens, channels) matrix, in Z-order within each block of 32×32 pixels. So pooling and
the early stages' windows are reshapes, and nothing is padded or transposed between layers.

SAM 2 was trained on one grid. Stretching its position encodings over a smaller picture, as the stock model
does, costs a small object a tenth of its IoU. So here a picture is a window in the middle of that grid.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from masklet.models.modules.layers import attention, composed, conv_as_linear

NATIVE_CELLS = 64
"""The side of the grid of coarse features that SAM 2 was trained on."""

_NATIVE_PATCHES = 4 * NATIVE_CELLS
_BLOCK_PATCHES = 8
_WINDOW_BLOCKS = 8  # the longest side of a window in the later stages, which were trained with 7 or 8


class _Windows(NamedTuple):
    """Equal windows that cover a grid of blocks. They overlap where the grid doesn't divide evenly."""

    blocks: Tensor
    """(windows, blocks in each): the index of each one's blocks."""
    owners: Tensor
    """(blocks,): where in the flattened `blocks` each block's result is."""


def encode_window(model: Any, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the features of (1, 3, height, width) pixels, as `Sam2Module` describes them."""
    backbone, neck, decoder = model.vision_encoder.backbone, model.vision_encoder.neck, model.mask_decoder
    patches = backbone.patch_embed.projection(pixels)[0].permute(1, 2, 0)
    rows, columns = (side // _BLOCK_PATCHES for side in patches.shape[:2])
    patches = patches + _smooth_positions(backbone.pos_embed[0], *patches.shape[:2])
    x = _in_z_order(patches) + _in_z_order(backbone.pos_embed_window[0].permute(1, 2, 0))
    x, windows = x.reshape(-1, backbone.pos_embed.shape[1]), _cover(rows, columns, pixels.device)

    stages, side = [], _BLOCK_PATCHES
    for index, layer in enumerate(backbone.blocks):
        x = _layer(layer, x, side, windows)
        side //= 2 if layer.query_stride else 1
        if index in backbone.stage_ends:
            stages.append(x)

    def by_cell(features: Tensor, channels: int) -> Tensor:
        return features.reshape(rows, columns, 2, 2, channels).transpose(1, 2).reshape(2 * rows, -1, channels)

    fine, middle, coarse, top = stages
    from_top, from_coarse, from_middle, from_fine = map(conv_as_linear, neck.convs)
    width = len(from_top.weight)
    merged = from_coarse(coarse).reshape(-1, 4, width) + from_top(top)[:, None]
    to_middle = composed(from_middle, conv_as_linear(decoder.conv_s1))
    to_fine = composed(from_fine, conv_as_linear(decoder.conv_s0))
    return (
        by_cell(merged, width),
        by_cell(to_middle(middle), 4 * len(to_middle.weight)),
        by_cell(to_fine(fine), 16 * len(to_fine.weight)),
    )


def _layer(layer: Any, x: Tensor, side: int, windows: _Windows) -> Tensor:
    """Run one of Hiera's blocks on tokens of which `side` by `side` make a block of the picture."""
    normed, width, heads = layer.layer_norm1(x), layer.dim_out, layer.attn.num_attention_heads
    weights, biases = layer.attn.qkv.weight.chunk(3), layer.attn.qkv.bias.chunk(3)
    queries, keys, values = map(functional.linear, [normed] * 3, weights, biases)
    if layer.dim != width:
        x = layer.proj(normed)
    pooled = 4 if layer.query_stride else 1
    if pooled > 1:
        x, queries = (each.reshape(-1, pooled, width).amax(1) for each in (x, queries))

    tokens = min(layer.window_size or side, side) ** 2  # in a window, or in each of its blocks
    queries = queries.reshape(-1, tokens // pooled, width)
    keys, values = (each.reshape(-1, tokens, width) for each in (keys, values))
    if not layer.window_size:
        mixed = attention((each.reshape(1, -1, width) for each in (queries, keys, values)), heads)
    elif layer.window_size <= side:
        mixed = attention((queries, keys, values), heads)
    else:
        gathered = (functional.embedding(windows.blocks, each.flatten(1)) for each in (queries, keys, values))
        mixed = attention((each.reshape(each.shape[0], -1, width) for each in gathered), heads)
        mixed = functional.embedding(windows.owners, mixed.reshape(-1, tokens // pooled * width))
    x = x + layer.attn.proj(mixed.reshape(-1, width))
    return x + layer.mlp(layer.layer_norm2(x))


def _in_z_order(patches: Tensor) -> Tensor:
    """Turn (height, width, channels) into (blocks, 64, channels)."""
    height, width, channels = patches.shape
    x = patches.reshape(height // 8, 2, 4, width // 8, 2, 4 * channels).permute(0, 3, 1, 4, 2, 5)
    return x.reshape(-1, 2, 2, 2, 2 * channels).transpose(2, 3).reshape(-1, 64, channels)


def _cover(rows: int, columns: int, device: torch.device) -> _Windows:
    def along(length: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return each window's blocks, each block's window, and its place in that."""
        count = (length + _WINDOW_BLOCKS - 1) // _WINDOW_BLOCKS
        size, blocks = (length + count - 1) // count, torch.arange(length, device=device)
        starts = torch.arange(count, device=device) * length // count
        owners = ((blocks + 1) * count - 1) // length
        return starts[:, None] + torch.arange(size, device=device), owners, blocks - owners * length // count

    (ys, window_y, place_y), (xs, window_x, place_x) = along(rows), along(columns)
    blocks = ys[:, None, :, None] * columns + xs[None, :, None, :]
    window = window_y[:, None] * xs.shape[0] + window_x
    owners = (window * ys.shape[1] + place_y[:, None]) * xs.shape[1] + place_x
    return _Windows(blocks.flatten(2).flatten(0, 1), owners.flatten())


def _smooth_positions(samples: Tensor, height: int, width: int) -> Tensor:
    """Upsample a (channels, n, n) position embedding to the native grid, and return its middle."""
    channels, count, _ = samples.shape
    identity = torch.eye(count, device=samples.device)[None, None]
    upsampling = functional.interpolate(identity, (_NATIVE_PATCHES, count), mode="bicubic")[0, 0]
    indices = (torch.arange(n, device=samples.device) + (_NATIVE_PATCHES - n) // 2 for n in (height, width))
    rows, columns = (upsampling[each.clamp(0, _NATIVE_PATCHES - 1)] for each in indices)
    return columns @ (rows @ samples.permute(1, 2, 0).flatten(1)).reshape(-1, count, channels)
