"""Choosing a precision, and the check that a network must pass before it runs in a reduced one."""

import math
import os
import platform
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from masklet.errors import unknown_name_error
from masklet.structures.images import RgbImage, resize
from masklet.utils.files import short_digest
from masklet.utils.telemetry import quiet_openvino

PRECISIONS = ("bf16", "int8", "f32")
TOLERANCES = {"int8": 0.5, "bf16": 0.3, "f16": 0.3, "f32": 0.05}
"""The largest `output_error` with which a network may run in each precision. That of f32 is for MPS.

They catch a network that is broken, and do not certify accuracy. docs/tracking.md has the measured errors.
"""

PROBE_BOX = np.array([[0.545, 0.67, 0.98, 0.998]], np.float32)
"""The box of the astronaut's helmet, as (x0, y0, x1, y1) in [0, 1]."""

_COMPARED_QUERIES = 5
_OPENCV_FEATURES = 512  # CV_HARDWARE_MAX_FEATURE


def requested_precision() -> str | None:
    """Return `$MASKLET_PRECISION`, if it is set."""
    requested = os.environ.get("MASKLET_PRECISION") or None
    if requested and requested not in PRECISIONS:
        raise unknown_name_error("MASKLET_PRECISION", requested, PRECISIONS)
    return requested


def cpu_precision() -> str:
    """Return the requested precision, or else int8 on x86 and f32 on other processors."""
    return requested_precision() or ("int8" if platform.machine().lower() in ("x86_64", "amd64") else "f32")


def cpu_has_bf16() -> bool:
    """Return whether the processor has bf16 instructions."""
    return "BF16" in quiet_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@cache
def processor_id() -> str:
    """Return a digest of the processor's model and instruction sets, which decide the kernels that run."""
    core = quiet_openvino().Core()
    return short_digest(
        platform.system(),
        core.get_property("CPU", "FULL_DEVICE_NAME"),
        core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"),
        [feature for feature in range(_OPENCV_FEATURES) if cv2.checkHardwareSupport(feature)],
        os.environ.get("ONEDNN_MAX_CPU_ISA"),
    )


def probe_images(height: int, width: int, subject: str = "astronaut") -> RgbImage:
    """Return a photograph on which networks are checked, as uint8 RGB of shape (1, height, width, 3).

    The `astronaut` is NASA's portrait of Eileen Collins (public domain), and the `cat` is by Stefan van der
    Walt (CC0). Both are from scikit-image's samples.
    """
    with Image.open(Path(__file__).parent / "probes" / f"{subject}.jpg") as image:
        return resize(np.asarray(image), height, width)[None]


def output_error(source: str, outputs: Sequence[NDArray[Any]], reference: Sequence[NDArray[Any]]) -> float:
    """Return the largest relative L2 error of a network's outputs against its outputs in f32.

    `source` names the network's class. The error is infinite if an output is not finite.
    """
    if not all(np.isfinite(output).all() for output in outputs):
        return math.inf
    if source == "Detect":
        outputs, reference = _matched_queries(outputs, reference)
    return max(_relative_error(*pair) for pair in zip(outputs, reference, strict=True))


def _relative_error(output: NDArray[Any], reference: NDArray[Any]) -> float:
    expected = reference.astype(np.float64)
    return float(np.linalg.norm(output - expected) / max(float(np.linalg.norm(expected)), 1e-6))


def _matched_queries(
    outputs: Sequence[NDArray[Any]], reference: Sequence[NDArray[Any]]
) -> tuple[list[NDArray[Any]], list[NDArray[Any]]]:
    """Pair the most confident queries of each side with the nearest query of the other.

    A detector's output is a set, and rounding may hand an object to another query. Boxes are weighted by
    confidence, since those of queries that found nothing are noise.
    Both arguments are confidences (1, n), scores (1, n, labels) and boxes (1, n, 4).
    """
    outputs, reference = (
        [conf, scores, conf[..., None] * boxes] for conf, scores, boxes in (outputs, reference)
    )
    ours, theirs = (np.column_stack([output[0] for output in side]) for side in (outputs, reference))
    our_best, their_best = (np.argsort(-rows[:, 0])[:_COMPARED_QUERIES] for rows in (ours, theirs))
    our_matches = [np.linalg.norm(ours - theirs[query], axis=1).argmin() for query in their_best]
    their_matches = [np.linalg.norm(theirs - ours[query], axis=1).argmin() for query in our_best]
    return (
        [output[0, [*our_best, *our_matches]] for output in outputs],
        [output[0, [*their_matches, *their_best]] for output in reference],
    )
