"""Helpers that the benchmarks share: the datasets, warm pipelines, worker processes and tables."""

import argparse
import multiprocessing
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import masklet
from masklet.models.runtime.precision import cpu_precision, probe_images
from masklet.structures.images import RgbImage
from masklet.video import find_videos

HELD_OUT = {
    "davis": ("breakdance-flare", "dance-jump", "elephant", "kid-football", "mallard-water", "schoolgirls"),
    "streets": ("kitti-17", "mot16-11"),
}
"""The sequences that no tracker may be tuned on."""

_DATASETS = {
    "animals": "animals/videos",
    "davis": "davis/videos",
    "crossings": "crossings/JPEGImages",
    "streets": "streets/videos",
    "six-people": "footage/six-people.mp4",
}


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that docs/development.md describes")
    return parser


def videos(data: Path, name: str) -> dict[str, Path]:
    """Return the videos of a dataset by name."""
    return find_videos([data / _DATASETS[name]])


def preset_settings(preset: str) -> dict[str, Any]:
    """Return the settings of a preset, which may be followed by a size, as in balanced:640."""
    name, _, size = preset.partition(":")
    return {"preset": name, "size": int(size) if size else None}


def warm_up_frames(height: int, width: int) -> list[RgbImage]:
    """Return a few frames with a person who moves, on which a run loads every graph."""
    (image,) = probe_images(height, width)
    return [np.roll(image, 8 * step, axis=1) for step in range(4)]


@cache
def warm_pipeline(preset: str) -> masklet.Pipeline:
    """Return a CPU pipeline of a preset, with all of its graphs loaded."""
    pipeline = masklet.Pipeline(device="cpu", **preset_settings(preset))
    pipeline.run(warm_up_frames(360, 640))
    return pipeline


def worker(count: int = 1, environment: Mapping[str, str] | None = None) -> ProcessPoolExecutor:
    """Start fresh processes, whose memory and threads are only those of what they measure.

    `environment` has variables to set in them.
    """
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, context, _set_environment, (environment or {},))


def _set_environment(variables: Mapping[str, str]) -> None:
    os.environ.update(variables)


def peak_gigabytes(process: int | str = "self") -> float:
    """Return a process's peak resident memory, on Linux."""
    return 1024 * int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) / 1e9


def processor(device: str = "cpu") -> str:
    """Describe the hardware that figures are measured on."""
    if device != "cpu":
        import torch

        return f"{torch.cuda.get_device_name(device)}, {os.cpu_count()} cores, PyTorch {torch.__version__}"
    listing = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", listing)
    return f"{name[1] if name else 'CPU'}, {os.cpu_count()} cores, {cpu_precision()}"


def print_table(header: Sequence[object], rows: Iterable[Iterable[object]]) -> None:
    """Print a table as Markdown, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)
