"""Measure the time and the memory that steps of HEVis's published recipe take."""

import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import masklet
from benchmarks import common
from masklet.training import RECIPES


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--steps", type=int, default=2, help="the first trains the flows alone")
    parser.add_argument("--batch", type=int, default=RECIPES["paper"].batch)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print(common.processor(options.device), end="\n\n")
    recipe, marks = replace(RECIPES["paper"], batch=options.batch), {}

    def mark(stage: str, done: int, _: int | None) -> None:
        on_gpu = options.device != "cpu"
        memory = torch.cuda.max_memory_allocated() / 1e9 if on_gpu else common.peak_gigabytes()
        marks[done if stage == "training" else 0] = time.perf_counter(), memory

    with tempfile.TemporaryDirectory() as model:
        data = options.data / "crossings"
        masklet.train(data, model, steps=options.steps, recipe=recipe, device=options.device, progress=mark)
        curves = EventAccumulator(str(Path(model, "logs"))).Reload()
        flow, total = (
            [f"{e.value:.3f}" for e in curves.Scalars(f"loss/{name}")] for name in ("flow", "total")
        )
    rows = (
        (step + 1, flow[step], total[step], f"{(end - start) / options.batch:.2f}", memory)
        for step, ((start, _), (end, memory)) in enumerate(pairwise(marks.values()))
    )
    common.print_table(("Step", "Flow loss", "Total loss", "Seconds a clip", "Peak GB"), rows)


if __name__ == "__main__":
    main()
