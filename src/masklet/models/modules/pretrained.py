"""Loading a checkpoint of transformers, and normalizing images as it expects."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the libraries' loading bars and warnings, which a user can do nothing about."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@quiet_transformers()
def load_processor(folder: Path) -> Any:
    """Load a checkpoint's image processor."""
    return transformers.AutoImageProcessor.from_pretrained(folder)


@quiet_transformers()
def load_pretrained(kind: Any, folder: Path, **options: Any) -> Any:
    """Load a model of the class `kind` in f32, from safetensors that must hold all of its weights."""
    model, report = kind.from_pretrained(
        folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **options
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"it has no weights for {missing[0]}")  # they would be random, without a word
    return model


class Normalize(nn.Module):
    """Turns uint8 RGB of shape (batch, height, width, 3) into the input that a checkpoint was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, folder: Path) -> None:
        super().__init__()
        mean: Sequence[float] = (0.0, 0.0, 0.0)
        std: Sequence[float] = (1.0, 1.0, 1.0)
        if timm := json.loads((folder / "config.json").read_bytes()).get("pretrained_cfg"):
            mean, std = timm["mean"], timm["std"]
        elif (processor := load_processor(folder)).do_normalize:
            mean, std = processor.image_mean, processor.image_std
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
