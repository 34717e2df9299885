"""Every patch of transformers' SAM 2.

SAM 2 was trained on one grid. Stretching its position encodings over a smaller picture, as the stock model
does, costs a small object a tenth of its IoU. So here a picture is a window in the middle of that grid.

A patch that a new version of transformers ignored would make masks worse without a word. So each one
checks that what it replaces exists, and that the replacement took effect.
"""

import inspect
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from masklet.errors import MaskletError
from masklet.models.modules.memory_attention import NATIVE_CELLS, cell_coordinates

ATTENTION = "masklet"
"""The name under which `_attention` is registered with transformers."""

_MASKS = 4
_NATIVE_PATCHES = 4 * NATIVE_CELLS


def encode_window(model: Any, pixels: Tensor) -> tuple[Tensor, ...]:
    """Run the image encoder on pixels of any size, and return its features, the finest first."""
    backbone = model.vision_encoder.backbone
    _replace(backbone, "_get_pos_embed", partial(_patch_positions, backbone))
    _require("_get_pos_embed" in inspect.unwrap(type(backbone).forward).__code__.co_names, "_get_pos_embed")
    return model.vision_encoder(pixels).fpn_hidden_states


def _patch_positions(backbone: Any, shape: tuple[int, int]) -> Tensor:
    """Return Hiera's position embedding (1, height, width, channels) of the middle of its own grid."""
    coarse, tile = backbone.pos_embed[0], backbone.pos_embed_window[0]
    samples = coarse.shape[1]
    identity = torch.eye(samples, device=coarse.device)[None, None]
    upsampling = functional.interpolate(identity, (_NATIVE_PATCHES, samples), mode="bicubic")[0, 0]
    indices = (torch.arange(side, device=coarse.device) + (_NATIVE_PATCHES - side) // 2 for side in shape)
    rows, columns = (upsampling[each.clamp(0, _NATIVE_PATCHES - 1)] for each in indices)
    smooth = (rows[:, None, :, None] * columns[None, :, None, :]).flatten(2) @ coarse.flatten(1).T
    repeats = shape[0] // tile.shape[1], shape[1] // tile.shape[2], 1
    return (smooth + tile.permute(1, 2, 0).repeat(repeats))[None]


def decode_all_masks(
    model: Any, coarse: Tensor, middle: Tensor, fine: Tensor, labels: Tensor, points: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Run the prompt encoder and the mask decoder as `Sam2Module.decode` says.

    The stock decoder computes four masks and returns one or three.
    """
    encoder, decoder = model.prompt_encoder, model.mask_decoder
    cells = cell_coordinates(coarse)
    size = cells[-1, -1] + 1

    def on_native_grid(in_cells: Tensor) -> Tensor:
        return 0.5 + (in_cells - size / 2) / size.clamp(min=NATIVE_CELLS)

    pixels = on_native_grid(points * size) * encoder.input_image_size
    prompts, _ = encoder(pixels[None], labels.expand(points.shape[:2])[None], None, None)
    positions = model.shared_image_embedding(on_native_grid(cells + 0.5)[None])

    # This method is handed all four masks to pick one from.
    _replace(decoder, "dynamic_multimask_via_stability", True)
    _replace(decoder, "_dynamic_multimask_via_stability", lambda masks, ious: (masks, ious))
    logits, ious, _, presence = decoder(
        image_embeddings=coarse,
        image_positional_embeddings=positions.permute(0, 3, 1, 2),
        sparse_prompt_embeddings=prompts,
        dense_prompt_embeddings=encoder.no_mask_embed.weight.view(1, -1, 1, 1),
        multimask_output=False,
        high_resolution_features=[fine, middle],
    )
    _require(logits.shape[2] == _MASKS, "_dynamic_multimask_via_stability")
    return logits[0], ious[0], presence[0]


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    scaling: float,
    **_: Any,
) -> tuple[Tensor, None]:
    """Compute unmasked attention on (batch, heads, tokens, channels), fused only if it has several heads.

    OpenVINO 2026.5 miscompiles fused attention with a single head, as SAM 2's first block has.
    """
    if query.shape[1] == 1:
        output = (query @ key.transpose(2, 3) * scaling).softmax(-1) @ value
    else:
        output = functional.scaled_dot_product_attention(query, key, value, scale=scaling)
    return output.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(ATTENTION, _attention)


def _replace(owner: Any, name: str, value: Any) -> None:
    _require(hasattr(owner, name), name)
    setattr(owner, name, value)


def _require(holds: bool, name: str) -> None:
    if not holds:
        raise MaskletError(
            f"SAM 2 in transformers {transformers.__version__} no longer uses {name}, which masklet "
            "relies on; update masklet, or install an earlier transformers"
        )
