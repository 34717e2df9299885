"""SAM 2's memory encoder (Ravi et al. 2024, §4), on the weights of transformers' model."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from masklet.models.modules.layers import Linear, conv_as_linear, layer_norm


def encode_memory(model: Any, features: Tensor, logits: Tensor) -> Tensor:
    """Return a token (cells, 64) for each cell of (rows, columns, channels) features, given mask logits."""
    encoder, config, (rows, columns, _) = model.memory_encoder, model.config, features.shape
    mask = functional.interpolate(logits[None, None], scale_factor=4, mode="bilinear").sigmoid()
    mask = mask * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
    for layer in encoder.mask_downsampler.layers:
        mask = layer.activation(_normalized_convolution(layer.conv, layer.layer_norm, mask))

    x = conv_as_linear(encoder.mask_downsampler.final_conv)(_as_tokens(mask))
    x = x + conv_as_linear(encoder.feature_projection)(features.reshape(-1, encoder.projection.in_channels))
    for layer in encoder.memory_fuser.layers:
        grid = x.reshape(1, rows, columns, encoder.projection.in_channels).permute(0, 3, 1, 2)
        mixed = layer.pointwise_conv1(layer_norm(layer.layer_norm, _as_tokens(layer.depthwise_conv(grid))))
        last = Linear(
            layer.scale[:, None] * layer.pointwise_conv2.weight, layer.scale * layer.pointwise_conv2.bias
        )
        x = x + last(layer.activation(mixed))
    return conv_as_linear(encoder.projection)(x)


def _as_tokens(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).reshape(-1, int(maps.shape[1]))


def _normalized_convolution(conv: Any, norm: Any, x: Tensor) -> Tensor:
    """Apply a convolution and a layer norm over its channels, by convolutions alone, so in one layout."""
    weight, bias = conv.weight - conv.weight.mean(0), conv.bias - conv.bias.mean()
    centred = functional.conv2d(x, weight, bias, conv.stride, conv.padding)
    mean = torch.full((1, conv.out_channels, 1, 1), 1 / conv.out_channels, device=x.device)
    deviation = (functional.conv2d(centred * centred, mean) + norm.eps).sqrt()
    return centred / deviation * norm.weight[:, None, None] + norm.bias[:, None, None]
