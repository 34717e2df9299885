"""SAM 2's prompt encoder and mask decoder (Ravi et al. 2024, §4), on the weights of transformers' model.

The stock decoder returns one or three of its four masks, and this returns all. As in `hiera`, the features
are a window in the middle of the grid that SAM 2 was trained on.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from masklet.models.modules.hiera import NATIVE_CELLS
from masklet.models.modules.layers import Linear, attention, cell_coordinates, layer_norm
from masklet.models.regions import CELL_PIXELS


def decode_all_masks(
    model: Any, coarse: Tensor, middle: Tensor, fine: Tensor, labels: Tensor, points: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Run the prompt encoder and the mask decoder as `Sam2Module.decode` says."""
    encoder, decoder, count = model.prompt_encoder, model.mask_decoder, points.shape[0]
    (rows, columns), width = coarse.shape[:2], decoder.hidden_size
    cells = cell_coordinates(coarse)
    size = cells[-1].float() + 1

    def positions(in_cells: Tensor) -> Tensor:
        """Return the random Fourier features of (..., 2) places."""
        x, y = ((in_cells - size / 2) / size.clamp(min=NATIVE_CELLS)).chunk(2, -1)
        along_x, along_y = 4 * math.pi * encoder.shared_embedding.positional_embedding
        angles = x * along_x + y * along_y
        return torch.cat([angles.sin(), angles.cos()], -1)

    kinds = torch.cat([encoder.not_a_point_embed.weight, encoder.point_embed.weight])
    prompts = positions(points * size + 0.5 / CELL_PIXELS) * (labels >= 0)[:, None] + kinds[labels + 1]
    outputs = torch.cat(
        [decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight]
    )
    tokens = torch.cat([outputs.expand(count, -1, -1), prompts, kinds[:1].expand(count, -1, -1)], 1)
    image = coarse.reshape(-1, width) + encoder.no_mask_embed.weight
    tokens, image = _two_way_transformer(decoder.transformer, tokens, image, positions(cells + 0.5))

    presence, iou, *masks = tokens[:, : len(outputs)].unbind(1)
    filters = torch.stack(
        [mlp(x) for mlp, x in zip(decoder.output_hypernetworks_mlps, masks, strict=True)], 1
    )
    image = _upscale(decoder.upscale_conv1, image, middle)
    image = functional.gelu(layer_norm(decoder.upscale_layer_norm, image))
    image = functional.gelu(_upscale(decoder.upscale_conv2, image, fine))
    logits = filters @ image.reshape(count, -1, width // 8).transpose(1, 2)
    logits = logits.reshape(-1, 2, 2, 2, 2).transpose(2, 3).reshape(-1, columns, 4, 4).transpose(1, 2)
    return (
        logits.reshape(count, len(masks), 4 * rows, 4 * columns),
        decoder.iou_prediction_head(iou),
        decoder.pred_obj_score_head(presence),
    )


def _two_way_transformer(
    model: Any, tokens: Tensor, image: Tensor, positions: Tensor
) -> tuple[Tensor, Tensor]:
    """Let each of n prompts' tokens (n, t, channels) and a copy of (cells, channels) attend to each other.

    Returns the tokens in that shape, and the copies as (n × cells, channels).
    """
    count, width = tokens.shape[0], model.config.hidden_size
    prompts = x = tokens.reshape(-1, width)
    image, positions = image.repeat(count, 1), positions.repeat(count, 1)

    def attend(layer: Any, *inputs: Tensor) -> Tensor:
        projections, inner = (layer.q_proj, layer.k_proj, layer.v_proj), layer.q_proj.out_features
        inputs = tuple(f(each).reshape(count, -1, inner) for f, each in zip(projections, inputs, strict=True))
        return layer.o_proj(attention(inputs, layer.num_attention_heads).reshape(-1, inner))

    for index, layer in enumerate(model.layers):
        placed = x + prompts if index else x
        mixed = attend(layer.self_attn, placed, placed, x)
        x, placed_image = layer.layer_norm1(x + mixed if index else mixed), image + positions
        x = layer.layer_norm2(x + attend(layer.cross_attn_token_to_image, x + prompts, placed_image, image))
        x = layer.layer_norm3(x + layer.mlp(x))
        image = layer.layer_norm4(
            image + attend(layer.cross_attn_image_to_token, placed_image, x + prompts, x)
        )
    x = x + attend(model.final_attn_token_to_image, x + prompts, image + positions, image)
    return model.layer_norm_final_attn(x).reshape(count, -1, width), image


def _upscale(conv: Any, x: Tensor, skip: Tensor) -> Tensor:
    """Apply a 2×2 transposed convolution to tokens, which makes four of each, and add the finer features."""
    linear = Linear(conv.weight.permute(2, 3, 1, 0).flatten(0, 2), conv.bias.repeat(4))
    skip = skip.reshape(1, -1, 4 * conv.out_channels)
    return (linear(x).reshape(-1, skip.shape[1], 4 * conv.out_channels) + skip).reshape(-1, conv.out_channels)
