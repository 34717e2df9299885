"""What the benchmarks share: the footage, a process to measure in, and printing."""

import argparse
import multiprocessing
import os
import re
import resource
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from masklet.models.runtime.precision import cpu_precision
from masklet.video import find_videos

_FOOTAGE = {"davis": "davis/videos", "crossings": "crossings/JPEGImages", "six-people": "footage"}


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that docs/development.md describes")
    return parser


def videos(data: Path, name: str) -> dict[str, Path]:
    return find_videos([data / _FOOTAGE[name]])


def worker(count: int = 1) -> ProcessPoolExecutor:
    """A fresh process, so that its memory and its threads are only those of what it measures."""
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def peak_gigabytes() -> float:
    """Linux's own count starts afresh in a new program, where `getrusage` keeps the parent's."""
    if sys.platform == "linux":
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def processor(device: str = "cpu") -> str:
    if device != "cpu":
        import torch

        return f"{torch.cuda.get_device_name(device)}, {os.cpu_count()} cores, PyTorch {torch.__version__}"
    listing = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", listing)
    return f"{name[1] if name else 'CPU'}, {os.cpu_count()} cores, {cpu_precision()}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)
