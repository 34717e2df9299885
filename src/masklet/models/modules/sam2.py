"""SAM 2 (Ravi et al. 2024) as one module, with a method for each of its graphs, at any input size.

The features of a frame are `coarse`, `middle` and `fine`: maps of shape (1, channels, height, width) at the
strides 16, 8 and 4. Nothing here turns a size into a Python number, so one traced graph serves all sizes.
"""

from pathlib import Path

import transformers
from torch import Tensor, nn
from torch.nn import functional

from masklet.models.modules.memory_attention import attend_to_memory
from masklet.models.modules.patches import ATTENTION, decode_all_masks, encode_window
from masklet.models.modules.pretrained import Normalize, load_pretrained


class Sam2Module(nn.Module):
    """One copy of a checkpoint's weights. One that was saved for images alone can only encode and decode."""

    def __init__(self, folder: Path, has_memory: bool) -> None:
        super().__init__()
        kind = transformers.Sam2VideoModel if has_memory else transformers.Sam2Model
        self.normalize = Normalize(folder)
        self.model = load_pretrained(kind, folder, attn_implementation=ATTENTION)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features of uint8 RGB of shape (1, height, width, 3), with sides divisible by 32."""
        fine, middle, coarse = encode_window(self.model, self.normalize(images))
        decoder = self.model.mask_decoder
        return coarse + self._no_memory_embedding, decoder.conv_s1(middle), decoder.conv_s0(fine)

    def decode(
        self, coarse: Tensor, middle: Tensor, fine: Tensor, labels: Tensor, points: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Decode four masks for each of n prompts of p points.

        `points` has the shape (n, p, 2), from 0 to 1 across the features. `labels` (p,) says what each is:
        2 and 3 are a box's corners, and -1 is no point.

        Returns the masks' logits at stride 4 (n, 4, height, width) and predicted IoUs (n, 4), and
        the logit (n, 1) that the object is in view. The first mask is SAM's answer to
        an unambiguous prompt, and the rest to an unclear one.
        """
        return decode_all_masks(self.model, coarse, middle, fine, labels, points)

    def memorize(self, coarse: Tensor, logits: Tensor) -> tuple[Tensor]:
        """Encode logits (1, height, width) as a memory token for each coarse cell: (1, cells, 64)."""
        config = self.model.config
        mask = functional.interpolate(logits[None], scale_factor=4, mode="bilinear").sigmoid()
        mask = mask * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
        encoded, _ = self.model.memory_encoder(coarse - self._no_memory_embedding, mask)
        return (encoded.flatten(2).transpose(1, 2),)

    def attend(self, tokens: Tensor, coordinates: Tensor, ranks: Tensor, coarse: Tensor) -> tuple[Tensor]:
        """Condition coarse features on an object's memories, so that `decode` finds it with no prompt."""
        features = coarse - self._no_memory_embedding
        return (attend_to_memory(self.model, features, tokens, coordinates, ranks),)

    @property
    def _no_memory_embedding(self) -> Tensor:
        """What the coarse features carry when no memory has been attended to."""
        return self.model.no_memory_embedding.view(1, -1, 1, 1)
