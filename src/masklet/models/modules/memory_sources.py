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

from masklet.models.modules.patches import attend_to_memory, decode_all_masks
from masklet.models.modules.sources import embed_boxes, load

Readings = tuple[Tensor, Tensor, Tensor, Tensor]
"""Four masks' logits at stride 4, the IoU expected of each, their pointers, and the logit of presence."""


class _Video(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        # Its memory attention has a single head, which OpenVINO 2026.5 miscompiles when fused.
        self.model = load(transformers.Sam2VideoModel, folder, attn_implementation="eager")

    def plain(self, coarse: Tensor) -> Tensor:
        """Without the mark that `Encode` adds to say that there is no memory."""
        return coarse - self.model.no_memory_embedding.view(1, -1, 1, 1)

    def read(self, coarse: Tensor, middle: Tensor, fine: Tensor, prompt: Tensor) -> Readings:
        logits, ious, tokens, presence = decode_all_masks(self.model, coarse, middle, fine, prompt)
        return logits, ious, self.model.object_pointer_proj(tokens), presence


class Prompt(_Video):
    """Readings of a box (x0, y0, x1, y1) in [0, 1]."""

    def forward(self, coarse: Tensor, middle: Tensor, fine: Tensor, box: Tensor) -> Readings:
        return self.read(coarse, middle, fine, embed_boxes(self.model, box))


class Recall(_Video):
    """Readings of an object by its memories: the prompted frame's, then others, the latest first."""

    def forward(self, memories: Tensor, coarse: Tensor, middle: Tensor, fine: Tensor) -> Readings:
        model = self.model
        count, (height, width) = int(memories.shape[0]), map(int, coarse.shape[2:])
        cells, like = height * width, (coarse.shape, coarse.device, coarse.dtype)

        places = _tokens(model.memory_encoder.position_encoding(*like))[:, 0]
        places = places + model.memory_temporal_positional_encoding[[-1, *range(count - 1)], 0]
        pointers = memories[:, cells:]
        recalled = attend_to_memory(
            model,
            height,
            width,
            current_vision_features=_tokens(self.plain(coarse)),
            memory=torch.cat([memories[:, :cells].flatten(0, 1), pointers.flatten(0, 1)])[:, None],
            current_vision_position_embeddings=_tokens(model.vision_encoder.neck.position_encoding(*like)),
            memory_posision_embeddings=torch.cat([places.flatten(0, 1), self._ages(pointers)])[:, None],
            num_object_pointer_tokens=count * int(pointers.shape[1]),
        )
        no_prompt = model.prompt_encoder.not_a_point_embed.weight.expand(1, 1, 2, -1)
        return self.read(recalled[0, 0].T.reshape(coarse.shape), middle, fine, no_prompt)

    def _ages(self, pointers: Tensor) -> Tensor:
        """Return the temporal embeddings of (count, tokens, channels) pointers, one row for each token."""
        model = self.model
        if not model.config.enable_temporal_pos_encoding_for_object_pointers:  # SAM 2.0 has none
            return torch.zeros_like(pointers).flatten(0, 1)
        longest = model.config.max_object_pointers_in_encoder - 1
        ages = torch.tensor([longest, *range(1, int(pointers.shape[0]))], device=pointers.device) / longest
        embeddings = model.temporal_positional_encoding_projection_layer(
            get_1d_sine_pe(ages, model.hidden_dim)
        )
        return embeddings[:, None].expand_as(pointers).flatten(0, 1)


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
