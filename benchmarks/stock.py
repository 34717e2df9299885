"""The stock baseline: DETR and SAM 2.1 through their transformers processors, with default settings."""

import time
from collections.abc import Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masklet.settings import DEFAULT_DETECTOR, DEFAULT_SEGMENTER
from masklet.structures.images import RgbImage
from masklet.utils.telemetry import import_hub
from masklet.video import open_video


@cache
def _networks() -> tuple[Any, ...]:
    import_hub()
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return (
        transformers.AutoImageProcessor.from_pretrained(DEFAULT_DETECTOR),
        transformers.AutoModelForObjectDetection.from_pretrained(DEFAULT_DETECTOR),
        transformers.Sam2Processor.from_pretrained(DEFAULT_SEGMENTER),
        transformers.Sam2Model.from_pretrained(DEFAULT_SEGMENTER),
    )


def detect(image: RgbImage) -> dict[str, NDArray[Any]]:
    """Return an image's detections as the arrays `boxes`, `scores` and `labels`."""
    import torch

    processor, model, _, _ = _networks()
    with torch.inference_mode():
        output = model(**processor(images=image, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(output, target_sizes=[image.shape[:2]])
    return {name: column.numpy() for name, column in found.items()}


def segment(image: RgbImage, boxes: NDArray[Any]) -> NDArray[np.bool_]:
    """Return masks of shape (n, height, width) for (n, 4) boxes."""
    import torch

    if not len(boxes):
        return np.zeros((0, *image.shape[:2]), bool)
    _, _, processor, model = _networks()
    inputs = processor(images=image, input_boxes=[boxes.tolist()], return_tensors="pt")
    with torch.inference_mode():
        output = model(**inputs, multimask_output=False)
    return processor.post_process_masks(output.pred_masks, inputs["original_sizes"])[0][:, 0].numpy()


def seconds_a_frame(path: Path, frames: Sequence[int]) -> float:
    """Return the mean time over some frames of a video, without loading the networks or decoding."""
    _networks()
    decoded_frames = islice(open_video(path).frames(), max(frames) + 1)
    images = [frame.image.copy() for frame in decoded_frames if frame.index in frames]
    start = time.perf_counter()
    for image in images:
        segment(image, detect(image)["boxes"])
    return (time.perf_counter() - start) / len(images)
