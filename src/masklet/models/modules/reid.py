"""A backbone of transformers as a re-identification network."""

from pathlib import Path

import safetensors.torch
import transformers
from torch import Tensor, nn

from masklet.models.modules.pretrained import Normalize, load_pretrained

HEAD = "head.safetensors"
"""The file of the linear projection that fine-tuning adds."""


class ReidModule(nn.Module):
    """Turns uint8 RGB crops of shape (batch, height, width, 3) into embeddings of shape (batch, channels).

    An embedding is the backbone's pooled output, through the head if the checkpoint has one.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.normalize = Normalize(folder)
        self.model = load_pretrained(transformers.AutoModel, folder)
        self.head: nn.Module = nn.Identity()
        if (folder / HEAD).exists():
            weights = safetensors.torch.load_file(folder / HEAD)
            outputs, inputs = weights["weight"].shape
            self.head = nn.Linear(inputs, outputs, bias=False)
            self.head.load_state_dict(weights)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.head(self.model(pixel_values=self.normalize(images)).pooler_output.flatten(1)),)
