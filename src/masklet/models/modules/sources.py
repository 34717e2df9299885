"""The networks as PyTorch modules: tensors in, a tuple of tensors out.

A CPU run leaves this module, and with it transformers and timm, to `compiling`.
Pictures are uint8 RGB of shape (batch, height, width, 3), already at the size that the network sees.
"""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from masklet.models.modules.patches import decode_all_masks

HEAD = "head.safetensors"


@contextmanager
def hushed() -> Iterator[None]:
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


def read_config(folder: Path, **changes: Any) -> Any:
    """Read a detector's configuration, with `changes`, in a form that loads offline and at any input size."""
    config = json.loads((folder / "config.json").read_bytes()) | changes
    # Given only a backbone's name and arguments, transformers would ask the hub whether it is timm's.
    named = config.get("backbone") and config.get("backbone_kwargs") and not config.get("backbone_config")
    if named and config.get("use_timm_backbone", True):
        backbone, arguments = config.pop("backbone"), config.pop("backbone_kwargs")
        config["backbone_config"] = transformers.TimmBackboneConfig(backbone=backbone, **arguments)
    for name in ("anchor_image_size", "eval_size"):  # RT-DETR's kind would precompute for one size
        config.pop(name, None)
    if "model_type" not in config:
        raise ValueError("its config.json names no model_type")
    return transformers.AutoConfig.for_model(**config)


def describe(folder: Path) -> dict[str, Any]:
    """A checkpoint's architecture, its label for each output, and any (height, width) that it insists on."""
    config = read_config(folder)
    names = config.id2label
    size = _processor(folder).size if (folder / "preprocessor_config.json").exists() else {}
    return {
        "architecture": config.model_type,
        "labels": [names.get(index, "N/A") for index in range(max(names) + 1)],
        "size": [size["height"], size["width"]] if size.get("height") else None,
    }


@hushed()
def _processor(folder: Path) -> Any:
    return transformers.AutoImageProcessor.from_pretrained(folder)


@hushed()
def load(kind: Any, folder: Path, **options: Any) -> Any:
    model, report = kind.from_pretrained(
        folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **options
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"it has no weights for {missing[0]}")  # they would be random, without a word
    return model


class _Normalise(nn.Module):
    """From pictures to the channels-first input that a checkpoint was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, folder: Path) -> None:
        super().__init__()
        mean: Sequence[float] = (0.0, 0.0, 0.0)
        std: Sequence[float] = (1.0, 1.0, 1.0)
        if timm := json.loads((folder / "config.json").read_bytes()).get("pretrained_cfg"):
            mean, std = timm["mean"], timm["std"]
        elif (processor := _processor(folder)).do_normalize:
            mean, std = processor.image_mean, processor.image_std
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images.permute(0, 3, 1, 2).float() - self.mean) / self.std


class Detect(nn.Module):
    """Pictures to each query's probability of being an object, of each class, and its box.

    A box is a centre and a size in [0, 1].
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.normalise = _Normalise(folder)
        self.model = load(transformers.AutoModelForObjectDetection, folder, config=read_config(folder))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        output = self.model(pixel_values=self.normalise(images))
        # One logit more than there are labels is the "no object" of a softmax head.
        if output.logits.shape[-1] > self.model.config.num_labels:
            scores = output.logits.softmax(-1)[..., :-1]
            return scores.sum(-1), scores, output.pred_boxes
        scores = output.logits.sigmoid()
        return scores.amax(-1), scores, output.pred_boxes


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


transformers.AttentionInterface.register("masklet", _attention)


class Encode(nn.Module):
    """SAM 2's image encoder, at any size divisible by 32: features at strides 16, 8 and 4."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.normalise = _Normalise(folder)
        self.model = load(transformers.Sam2Model, folder, attn_implementation="masklet")

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine, middle, coarse = self.model.vision_encoder(self.normalise(images)).fpn_hidden_states
        decoder = self.model.mask_decoder
        coarse = coarse + self.model.no_memory_embedding.view(1, -1, 1, 1)
        return coarse, decoder.conv_s1(middle), decoder.conv_s0(fine)


class Decode(nn.Module):
    """SAM 2's mask decoder: one picture's features and boxes (x0, y0, x1, y1) in [0, 1] to four masks each.

    Returns their logits at stride 4 and the IoU that SAM expects of each. The first is its answer to an
    unambiguous prompt; the other three are its readings of an ambiguous one.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = load(transformers.Sam2Model, folder)

    def forward(self, coarse: Tensor, middle: Tensor, fine: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        decoded = decode_all_masks(self.model, coarse, middle, fine, embed_boxes(self.model, boxes))
        return decoded.logits, decoded.ious


def embed_boxes(model: Any, boxes: Tensor) -> Tensor:
    """Return SAM 2's sparse prompt embeddings for (n, 4) boxes in [0, 1]."""
    return model.prompt_encoder(None, None, boxes[None] * model.prompt_encoder.input_image_size, None)[0]


class Classify(nn.Module):
    """Crops to ImageNet probabilities."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.normalise = _Normalise(folder)
        self.model = load(transformers.AutoModelForImageClassification, folder)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.model(pixel_values=self.normalise(images)).logits.softmax(-1),)


class Embed(nn.Module):
    """Crops to appearance vectors: a backbone's pooled output, through the head that fine-tuning adds."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.normalise = _Normalise(folder)
        self.model = load(transformers.AutoModel, folder)
        self.head: nn.Module = nn.Identity()
        if (folder / HEAD).exists():
            weights = safetensors.torch.load_file(folder / HEAD)
            self.head = nn.Linear(weights["weight"].shape[1], len(weights["weight"]), bias=False)
            self.head.load_state_dict(weights)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.head(self.model(pixel_values=self.normalise(images)).pooler_output.flatten(1)),)
