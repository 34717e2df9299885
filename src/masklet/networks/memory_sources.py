"""SAM 2's video memory (Ravi et al. 2024, §4) as PyTorch modules, on the features of `sources.Encode`.

A memory is one object in one frame: a token of 64 channels for each cell at stride 16, then its pointer,
which is the decoder's own summary of it, as four more.
"""

from pathlib import Path

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.sam2_video.modeling_sam2_video import get_1d_sine_pe

from masklet.networks.sources import load

Readings = tuple[Tensor, Tensor, Tensor, Tensor]
"""Four masks' logits at stride 4, the IoU expected of each, their pointers, and the logit of presence."""


class _Video(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        # Its memory attention has a single head, which OpenVINO 2026.5 miscompiles when fused.
        self.model = load(transformers.Sam2VideoModel, folder, attn_implementation="eager")
        self.model.mask_decoder.dynamic_multimask_via_stability = True
        self.model.mask_decoder._dynamic_multimask_via_stability = lambda masks, ious: (masks, ious)

    def plain(self, coarse: Tensor) -> Tensor:
        """Without the mark that `Encode` adds to say that there is no memory."""
        return coarse - self.model.no_memory_embedding.view(1, -1, 1, 1)

    def read(self, coarse: Tensor, middle: Tensor, fine: Tensor, prompt: Tensor) -> Readings:
        model, decoder = self.model, self.model.mask_decoder
        model.prompt_encoder.image_embedding_size = tuple(map(int, coarse.shape[2:]))
        positions = model.get_image_wide_positional_embeddings()
        unmasked = model.prompt_encoder.no_mask_embed.weight.view(1, -1, 1, 1)
        # The decoder returns only some of its tokens, so they are taken as they leave its transformer.
        tokens: list[Tensor] = []
        with decoder.transformer.register_forward_hook(lambda _, __, out: tokens.append(out[0][0, :, 2:6])):
            masks, ious, _, presence = decoder(coarse, positions, prompt, unmasked, False, [fine, middle])
        return masks[0], ious[0], model.object_pointer_proj(tokens[0]), presence[0]


class Prompt(_Video):
    """Readings of a box (x0, y0, x1, y1) in [0, 1]."""

    def forward(self, coarse: Tensor, middle: Tensor, fine: Tensor, box: Tensor) -> Readings:
        prompts = self.model.prompt_encoder
        return self.read(
            coarse, middle, fine, prompts(None, None, box[None] * prompts.input_image_size, None)[0]
        )


class Recall(_Video):
    """Readings of an object by its memories: the prompted frame's, then others, the latest first."""

    def forward(self, memories: Tensor, coarse: Tensor, middle: Tensor, fine: Tensor) -> Readings:
        model, attention = self.model, self.model.memory_attention
        count, (height, width) = int(memories.shape[0]), map(int, coarse.shape[2:])
        cells, like = height * width, (coarse.shape, coarse.device, coarse.dtype)
        steps = torch.arange(cells, device=coarse.device)
        attention.position_ids = torch.stack([steps % width, steps // width], 1)

        places = _tokens(model.memory_encoder.position_encoding(*like))[:, 0]
        places = places + model.memory_temporal_positional_encoding[[-1, *range(count - 1)], 0]
        longest = model.config.max_object_pointers_in_encoder - 1
        ages = get_1d_sine_pe(steps.new_tensor([longest, *range(1, count)]) / longest, model.hidden_dim)
        ages = model.temporal_positional_encoding_projection_layer(ages)[:, None].expand_as(
            memories[:, cells:]
        )
        recalled = attention(
            _tokens(self.plain(coarse)),
            torch.cat([memories[:, :cells].flatten(0, 1), memories[:, cells:].flatten(0, 1)])[:, None],
            _tokens(model.vision_encoder.neck.position_encoding(*like)),
            torch.cat([places.flatten(0, 1), ages.flatten(0, 1)])[:, None],
            count * (int(memories.shape[1]) - cells),
        )
        no_prompt = model.prompt_encoder.not_a_point_embed.weight.expand(1, 1, 2, -1)
        return self.read(recalled[0, 0].T.reshape(coarse.shape), middle, fine, no_prompt)


class Memorise(_Video):
    """A frame's features, an object's pointer and its mask's logits, to a memory."""

    def forward(self, coarse: Tensor, pointer: Tensor, logits: Tensor) -> tuple[Tensor]:
        config = self.model.config
        mask = functional.interpolate(logits[None], scale_factor=4, mode="bilinear").sigmoid()
        mask = mask * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
        cells = _tokens(self.model.memory_encoder(self.plain(coarse), mask)[0])[:, 0]
        return (torch.cat([cells, pointer.view(-1, self.model.mem_dim)])[None],)


def _tokens(maps: Tensor) -> Tensor:
    """From (1, channels, height, width) to (cells, 1, channels)."""
    return maps.flatten(2).permute(2, 0, 1)
