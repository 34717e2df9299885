"""SAM 2 (Ravi et al. 2024) as one module, with a method for each of its graphs, at any input size.

The features of a frame are `coarse`, `middle` and `fine`, at the strides 16, 8 and 4. Each has the shape
(rows, columns, channels) of the coarse grid, with a cell's finer tokens side by side in Z-order. Nothing here
turns a size into a Python number, so one traced graph serves all sizes.
"""

from pathlib import Path

import transformers
from torch import Tensor, nn

from masklet.models.modules.hiera import encode_window
from masklet.models.modules.mask_decoder import decode_all_masks
from masklet.models.modules.memory_attention import attend_to_memory
from masklet.models.modules.memory_encoder import encode_memory
from masklet.models.modules.pretrained import Normalize, load_pretrained


class Sam2Module(nn.Module):
    """One copy of a checkpoint's weights. One that was saved for images alone can only encode and decode."""

    def __init__(self, folder: Path, has_memory: bool) -> None:
        super().__init__()
        kind = transformers.Sam2VideoModel if has_memory else transformers.Sam2Model
        self.normalize = Normalize(folder)
        self.model = load_pretrained(kind, folder)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features of uint8 RGB of shape (1, height, width, 3), with sides divisible by 32."""
        coarse, middle, fine = encode_window(self.model, self.normalize(images))
        return coarse + self._no_memory_embedding, middle, fine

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
        """Encode logits (height, width) as a memory token for each coarse cell: (cells, 64)."""
        return (encode_memory(self.model, coarse - self._no_memory_embedding, logits),)

    def attend(self, coarse: Tensor, *memory: Tensor) -> tuple[Tensor]:
        """Condition coarse features on an object's memories, so that `decode` finds it with no prompt."""
        features = (coarse - self._no_memory_embedding).flatten(0, 1)
        return (attend_to_memory(self.model, features, *memory).reshape(coarse.shape),)

    @property
    def _no_memory_embedding(self) -> Tensor:
        """What the coarse features carry when no memory has been attended to."""
        return self.model.no_memory_embedding.view(-1)
