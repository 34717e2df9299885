"""Every use of the internals of transformers' SAM 2.

A patch that a new version of transformers ignored would make masks worse without a word. So each one
checks that what it replaces exists, and that the replacement took effect.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from masklet.errors import MaskletError

ATTENTION = "masklet"
"""The name under which `_attention` is registered with transformers."""

_MASKS = 4
_FIRST_MASK_TOKEN = 2  # after the tokens for presence and IoU
_PATCH_LOCK = threading.Lock()


class Decoded(NamedTuple):
    """The output of SAM 2's mask decoder for n prompts on one image."""

    logits: Tensor
    """(n, 4, height, width) at stride 4."""
    ious: Tensor
    """(n, 4): the IoU expected of each mask."""
    tokens: Tensor
    """(n, 4, channels): each mask's output token."""
    presence: Tensor
    """(n, 1): the logit that the object is in view."""


@contextmanager
def _one_thread_at_a_time() -> Iterator[None]:
    """Keep other threads out, since a patch sets a grid size and a hook on a model that they all share."""
    with _PATCH_LOCK:
        yield


@_one_thread_at_a_time()
def decode_all_masks(model: Any, coarse: Tensor, middle: Tensor, fine: Tensor, prompts: Tensor) -> Decoded:
    """Run the mask decoder on features of any size, and return all four of its masks.

    The stock decoder computes four and returns one or three, at its native size only.
    `prompts` are sparse embeddings of shape (1, n, points, channels).
    """
    decoder, grid = model.mask_decoder, tuple(map(int, coarse.shape[2:]))
    _replace(model.prompt_encoder, "image_embedding_size", grid)
    positions = model.get_image_wide_positional_embeddings()
    _require(tuple(positions.shape[2:]) == grid, "image_embedding_size")

    # This method is handed all four masks to pick one from.
    _replace(decoder, "dynamic_multimask_via_stability", True)
    _replace(decoder, "_dynamic_multimask_via_stability", lambda masks, ious: (masks, ious))
    no_mask = model.prompt_encoder.no_mask_embed.weight.view(1, -1, 1, 1)
    tokens: list[Tensor] = []
    with decoder.transformer.register_forward_hook(lambda _, __, output: tokens.append(output[0])):
        logits, ious, _, presence = decoder(
            image_embeddings=coarse,
            image_positional_embeddings=positions,
            sparse_prompt_embeddings=prompts,
            dense_prompt_embeddings=no_mask,
            multimask_output=False,
            high_resolution_features=[fine, middle],
        )
    _require(logits.shape[2] == _MASKS, "_dynamic_multimask_via_stability")
    _require(len(tokens) == 1, "transformer")
    mask_tokens = tokens[0][0, :, _FIRST_MASK_TOKEN : _FIRST_MASK_TOKEN + _MASKS]
    return Decoded(logits[0], ious[0], mask_tokens, presence[0])


@_one_thread_at_a_time()
def attend_to_memory(model: Any, height: int, width: int, **inputs: Any) -> Tensor:
    """Run the memory attention on `inputs`, with rotary positions for a grid of any size."""
    attention = model.memory_attention
    cells = torch.arange(height * width, device=model.device)
    positions = torch.stack([cells % width, cells // width], 1)
    _replace(attention, "position_ids", positions)
    rotary_inputs: list[Any] = []
    with attention.rotary_emb.register_forward_pre_hook(lambda _, given: rotary_inputs.extend(given)):
        output = attention(**inputs)
    _require(any(given is positions for given in rotary_inputs), "position_ids")
    return output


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

    OpenVINO 2026.5 miscompiles fused attention with a single head, as SAM 2's first block and its
    memory attention have.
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
