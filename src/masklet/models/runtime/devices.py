"""Choosing where the networks run, without importing PyTorch on a machine that has no GPU."""

import ctypes
import platform
import re
import sys

from masklet.errors import MaskletError, unknown_name_error


def choose_device(wanted: str = "auto") -> str:
    """Resolve "auto" to "cuda", "mps" or "cpu", and check that any other choice exists."""
    if wanted == "auto":
        kind = _likely_gpu()
        return kind if kind and _usable(kind) else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", wanted):
        raise unknown_name_error("device", wanted, ["auto", "cpu", "cuda", "cuda:N", "mps"])
    if wanted != "cpu" and not _usable(wanted):
        raise MaskletError(f"device {wanted} is not available to PyTorch on this machine")
    return wanted


def _likely_gpu() -> str | None:
    """Return the kind of GPU whose driver is installed, if any."""
    if platform.system() == "Darwin":
        return "mps" if platform.machine() == "arm64" else None
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return "cuda"


def _usable(device: str) -> bool:
    import torch

    if device == "mps":
        return torch.backends.mps.is_available()
    return (torch.device(device).index or 0) < torch.cuda.device_count()
