"""Repeat HEVis's Tables 4 and 5 at small scale: each arm trains for the same steps on `crossings`."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import masklet
from benchmarks import common, hevis
from masklet.training import RECIPES, Recipe
from masklet.utils.files import atomic_write

SEEDS = (0, 1, 2)
FIGURES = ("AP, seen", "J&F, seen", "J&F, unseen")

Arm = tuple[str, Recipe, Sequence[int], dict[str, Any]]
"""One arm of the ablation: its name, its recipe, its seeds, and the settings that it is run with."""


def variant(appearance: int = 3, conditioned: int | None = None) -> Recipe:
    """Return the small recipe with D^A = `appearance`. It has flows only if `conditioned` is given."""
    small = RECIPES["small"]
    flows = None
    if small.flows and conditioned is not None:
        flows = replace(small.flows, conditioned=conditioned)
    return replace(small, architecture=replace(small.architecture, appearance=appearance), flows=flows)


def arms() -> Iterator[Arm]:
    full = variant(conditioned=4)
    yield "AC-flows", full, SEEDS, {}
    yield "Appearance, D^A = 3", variant(), SEEDS, {}
    yield "Position only", variant(appearance=0), SEEDS, {}
    for size in (1, 2, 4, 5):
        yield f"Appearance, D^A = {size}", variant(appearance=size), SEEDS[:1], {}
    for levels in range(4):
        yield f"Flows, {levels} of 4 levels conditioned", variant(conditioned=levels), SEEDS[:1], {}
    for multi_scale in (False, True):
        for sampling in ("dense", "sparse"):
            name = f"AC-flows, {sampling}, multi-scale" if multi_scale else f"AC-flows, {sampling}"
            yield name, full, SEEDS[:1], {"sampling": sampling, "multi_scale": multi_scale}


def model_name(recipe: Recipe, seed: int) -> str:
    levels = recipe.flows.conditioned if recipe.flows else "none"
    return f"appearance-{recipe.architecture.appearance}-flows-{levels}-seed-{seed}"


def train(data: Path, model: Path, recipe: Recipe, seed: int, steps: int, device: str) -> None:
    """Train on one core, since several trainings side by side use a processor better than one on all."""
    torch.set_num_threads(1)
    masklet.train(data / "crossings", model, steps=steps, recipe=recipe, seed=seed, device=device)


def scores(data: Path, model: Path, settings: dict[str, Any], device: str) -> dict[str, float]:
    record = model / "scores" / ("-".join(["run", *map(str, settings.values())]) + ".json")
    if not record.exists():
        figures = hevis.measure(data, model, device, **settings)
        with atomic_write(record) as scratch:
            scratch.write_text(json.dumps({name: figures[name] for name in FIGURES}))
    return json.loads(record.read_text())


def spread(model: Path) -> float:
    """Return A's standard deviation within a clip, over the last 20 steps. Near 0, it has collapsed."""
    curves, name = EventAccumulator(str(model / "logs")).Reload(), "appearance/spread"
    return np.mean([e.value for e in curves.Scalars(name)[-20:]]) if name in curves.Tags()["scalars"] else 0


def mean_and_range(values: Sequence[float]) -> str:
    mean = f"{np.mean(values):.1f}"
    return f"{mean} ({min(values):.1f} to {max(values):.1f})" if len(values) > 1 else mean


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument(
        "--steps", type=int, default=400, help="of each training: about five minutes on two cores"
    )
    parser.add_argument(
        "--keep", type=Path, help="a folder for the models and scores, so that a run can resume"
    )
    parser.add_argument("--jobs", type=int, default=2, help="trainings at a time, on a core each")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--arms", type=int, help="run only the first so many")
    options = parser.parse_args()
    chosen = list(arms())[: options.arms]
    print(common.processor(options.device), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch)
        models = {
            model_name(recipe, seed): (recipe, seed) for _, recipe, seeds, _ in chosen for seed in seeds
        }
        with common.worker(options.jobs) as pool:
            jobs = [
                pool.submit(train, options.data, folder / name, *model, options.steps, options.device)
                for name, model in models.items()
            ]
            for job in jobs:
                job.result()
            scored = {
                (name, model): pool.submit(scores, options.data, model, how, options.device)
                for name, recipe, seeds, how in chosen
                for model in (folder / model_name(recipe, seed) for seed in seeds)
            }
            rows = []
            for arm, *_ in chosen:
                runs = {model: job.result() for (name, model), job in scored.items() if name == arm}
                figures = (mean_and_range([run[figure] for run in runs.values()]) for figure in FIGURES)
                rows.append([arm, *figures, f"{np.mean(list(map(spread, runs))):.2f}"])
    common.print_table(("Arm", *FIGURES, "Spread of A"), rows)


if __name__ == "__main__":
    main()
