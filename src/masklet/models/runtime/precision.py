"""Choosing a precision, and the check that a network must pass before it runs in a reduced one."""

import logging
import math
import os
import platform
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from masklet.errors import unknown_name_error
from masklet.models.runtime import openvino_core
from masklet.models.runtime.graphs import Arrays, GraphSpec
from masklet.structures.images import RgbImage, resize
from masklet.utils.files import short_digest

log = logging.getLogger(__name__)

PRECISIONS = ("bf16", "int8", "f32")
TOLERANCES = {"int8": 0.5, "bf16": 0.3, "f16": 0.3, "f32": 0.05}
"""The largest `output_error` with which a network may run in each precision. That of f32 is for MPS.

They catch a network that is broken, and do not certify accuracy. docs/tracking.md has the measured errors.
"""

_UNMEASURED_INT8_TOLERANCE = 0.1

PROBE_BOX = np.array([[0.545, 0.67, 0.98, 0.998]], np.float32)
"""The box of the astronaut's helmet, as (x0, y0, x1, y1) in [0, 1]."""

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


def tolerance(precision: str, is_measured: bool) -> float:
    """Return the largest error for a network, given whether its accuracy in int8 has been measured."""
    return TOLERANCES[precision] if is_measured or precision != "int8" else _UNMEASURED_INT8_TOLERANCE


def cpu_has_bf16() -> bool:
    """Return whether the processor has bf16 instructions."""
    return "BF16" in openvino_core.core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@cache
def processor_id() -> str:
    """Return a digest of the processor's model and instruction sets, which decide the kernels that run."""
    core = openvino_core.core()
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


def output_error(spec: GraphSpec, outputs: Arrays, reference: Arrays) -> float:
    """Return the largest relative L2 error of a network's outputs against its outputs in f32.

    The error is infinite if an output is not finite.
    """
    if not all(np.isfinite(output).all() for output in outputs):
        return math.inf
    if spec.align:
        outputs, reference = spec.align(outputs, reference)
    return max(_relative_error(*pair) for pair in zip(outputs, reference, strict=True))


def _relative_error(output: NDArray[Any], reference: NDArray[Any]) -> float:
    expected = reference.astype(np.float64)
    return float(np.linalg.norm(output - expected) / max(float(np.linalg.norm(expected)), 1e-6))


def log_fallback(spec: GraphSpec, error: float, tried: str, fallback: str) -> None:
    """Warn that a graph failed its check."""
    log.warning("The graph %s is off by %.0f%% %s, so it runs %s", spec.name, 100 * error, tried, fallback)
