"""An ImageNet classifier of transformers or timm, as one module."""

from pathlib import Path

import transformers
from torch import Tensor, nn

from masklet.models.modules.pretrained import Normalize, load_pretrained


class ClassifierModule(nn.Module):
    """Turns uint8 RGB crops of shape (batch, height, width, 3) into probabilities of shape (batch, 1000)."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.normalize = Normalize(folder)
        self.model = load_pretrained(transformers.AutoModelForImageClassification, folder)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.model(pixel_values=self.normalize(images)).logits.softmax(-1),)
