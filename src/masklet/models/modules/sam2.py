"""SAM 2 (Ravi et al. 2024) as one module, with a method for each of its graphs, at any input size.

The features of a frame are `coarse`, `middle` and `fine`: maps of shape (1, channels, height, width) at the
strides 16, 8 and 4. A memory is one object in one frame: a token of 64 channels for each coarse cell, and
then its object pointer as four more.
"""

import json
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.sam2_video.modeling_sam2_video import get_1d_sine_pe

from masklet.errors import MaskletError
from masklet.models.modules.patches import ATTENTION, attend_to_memory, decode_all_masks
from masklet.models.modules.pretrained import Normalize, load_pretrained


class Sam2Module(nn.Module):
    """One copy of a checkpoint's weights. One that was saved for images alone can only encode and decode."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.has_memory = json.loads((folder / "config.json").read_bytes()).get("model_type") == "sam2_video"
        kind = transformers.Sam2VideoModel if self.has_memory else transformers.Sam2Model
        self.normalize = Normalize(folder)
        self.model = load_pretrained(kind, folder, attn_implementation=ATTENTION)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features of uint8 RGB of shape (1, height, width, 3), with sides divisible by 32."""
        fine, middle, coarse = self.model.vision_encoder(self.normalize(images)).fpn_hidden_states
        decoder = self.model.mask_decoder
        return coarse + self._no_memory_embedding, decoder.conv_s1(middle), decoder.conv_s0(fine)

    def decode(
        self, coarse: Tensor, middle: Tensor, fine: Tensor, boxes: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Decode four masks for each of (n, 4) boxes, whose coordinates run from 0 to 1.

        Returns their logits at stride 4 (n, 4, height, width), predicted IoUs (n, 4) and object pointers
        (n, 4, channels). The first is SAM's answer to an unambiguous prompt, and the rest to an unclear one.
        """
        encoder = self.model.prompt_encoder
        prompts, _ = encoder(None, None, boxes[None] * encoder.input_image_size, None)
        logits, ious, tokens, _ = decode_all_masks(self.model, coarse, middle, fine, prompts)
        return logits, ious, self.model.object_pointer_proj(tokens) if self.has_memory else tokens

    def memorize(self, coarse: Tensor, pointer: Tensor, logits: Tensor) -> tuple[Tensor]:
        """Encode a pointer (channels,) and logits (1, height, width) as a memory (1, tokens, 64)."""
        if not self.has_memory:
            raise MaskletError("following `boxes` needs a SAM 2 checkpoint that has its video memory")
        config = self.model.config
        mask = functional.interpolate(logits[None], scale_factor=4, mode="bilinear").sigmoid()
        mask = mask * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
        encoded, _ = self.model.memory_encoder(coarse - self._no_memory_embedding, mask)
        return (torch.cat([_to_tokens(encoded)[:, 0], pointer.view(-1, self.model.mem_dim)])[None],)

    def recall(
        self, memories: Tensor, coarse: Tensor, middle: Tensor, fine: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Find an object by memory attention (§4) on the prompted frame's memory, then the latest first.

        `memories` has the shape (count, tokens, 64). Returns what `decode` does for one box, and the logit
        (1, 1) that the object is in view.
        """
        model, count = self.model, int(memories.shape[0])
        height, width = map(int, coarse.shape[2:])
        cells, pointers = memories[:, : height * width], memories[:, height * width :]
        like_coarse = coarse.shape, coarse.device, coarse.dtype

        spatial = _to_tokens(model.memory_encoder.position_encoding(*like_coarse))[:, 0]
        temporal = model.memory_temporal_positional_encoding[[-1, *range(count - 1)], 0]
        positions = torch.cat([(spatial + temporal).flatten(0, 1), self._pointer_positions(pointers)])
        attended = attend_to_memory(
            model,
            height,
            width,
            current_vision_features=_to_tokens(coarse - self._no_memory_embedding),
            memory=torch.cat([cells.flatten(0, 1), pointers.flatten(0, 1)])[:, None],
            current_vision_position_embeddings=_to_tokens(
                model.vision_encoder.neck.position_encoding(*like_coarse)
            ),
            memory_posision_embeddings=positions[:, None],  # as transformers spells it
            num_object_pointer_tokens=count * int(pointers.shape[1]),
        )
        conditioned = attended[0, 0].T.reshape(coarse.shape)
        no_prompt = model.prompt_encoder.not_a_point_embed.weight.expand(1, 1, 2, -1)
        logits, ious, tokens, presence = decode_all_masks(model, conditioned, middle, fine, no_prompt)
        return logits, ious, model.object_pointer_proj(tokens), presence

    @property
    def _no_memory_embedding(self) -> Tensor:
        """What the coarse features carry when no memory has been attended to."""
        return self.model.no_memory_embedding.view(1, -1, 1, 1)

    def _pointer_positions(self, pointers: Tensor) -> Tensor:
        """Return the temporal embeddings of (count, tokens, channels) pointers, one row for each token."""
        model = self.model
        if not model.config.enable_temporal_pos_encoding_for_object_pointers:  # SAM 2.0 has none
            return torch.zeros_like(pointers).flatten(0, 1)
        longest = model.config.max_object_pointers_in_encoder - 1
        ages = torch.tensor([longest, *range(1, int(pointers.shape[0]))], device=pointers.device) / longest
        sines = get_1d_sine_pe(ages, model.hidden_dim)
        embeddings = model.temporal_positional_encoding_projection_layer(sines)
        return embeddings[:, None].expand_as(pointers).flatten(0, 1)


def _to_tokens(maps: Tensor) -> Tensor:
    """Reshape (1, channels, height, width) to (cells, 1, channels)."""
    return maps.flatten(2).permute(2, 0, 1)
