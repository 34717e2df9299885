"""HEVis's Tables 4 and 5 at small scale: each arm trains for the same steps on `crossings`."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import masklet
from benchmarks import common, hevis
from masklet.files import replacing
from masklet.training import RECIPES, Recipe

SEEDS = (0, 1, 2)
FIGURES = ("AP, seen", "J&F, seen", "J&F, unseen")

Arm = tuple[str, Recipe, Sequence[int], dict[str, Any]]
"""Its name, what is trained, at which seeds, and the settings that it is run with."""


def variant(appearance: int = 3, conditioned: int | None = None) -> Recipe:
    """The small recipe, without flows unless it is said how many of their levels are conditioned."""
    small = RECIPES["small"]
    flows = None if conditioned is None else replace(small.flows, conditioned=conditioned)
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
            name = f"AC-flows, {sampling}{', multi-scale' * multi_scale}"
            yield name, full, SEEDS[:1], {"sampling": sampling, "multi_scale": multi_scale}


def model_name(recipe: Recipe, seed: int) -> str:
    levels = recipe.flows.conditioned if recipe.flows else "none"
    return f"appearance-{recipe.architecture.appearance}-flows-{levels}-seed-{seed}"


def train(data: Path, model: Path, recipe: Recipe, seed: int, steps: int) -> None:
    """On one core. Several trainings side by side use a processor better than one on all of its cores."""
    torch.set_num_threads(1)
    masklet.train(data / "crossings", model, steps=steps, recipe=recipe, seed=seed, device="cpu")


def scores(data: Path, model: Path, settings: dict[str, Any]) -> dict[str, float]:
    record = model / "scores" / ("-".join(["run", *map(str, settings.values())]) + ".json")
    if not record.exists():
        figures = hevis.measure(data, model, **settings)
        with replacing(record) as scratch:
            scratch.write_text(json.dumps({name: figures[name] for name in FIGURES}))
    return json.loads(record.read_text())


def summary(values: Sequence[float]) -> str:
    return f"{np.mean(values):.1f}" + (
        f" ({min(values):.1f} to {max(values):.1f})" if len(values) > 1 else ""
    )


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument(
        "--steps", type=int, default=400, help="of each training: about five minutes on two cores"
    )
    parser.add_argument(
        "--keep", type=Path, help="a folder for the models and scores, so that a run can resume"
    )
    parser.add_argument("--jobs", type=int, default=2, help="trainings at a time, on a core each")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch)
        models = {
            model_name(recipe, seed): (recipe, seed) for _, recipe, seeds, _ in arms() for seed in seeds
        }
        with common.worker(options.jobs) as pool:
            jobs = [
                pool.submit(train, options.data, folder / name, *model, options.steps)
                for name, model in models.items()
            ]
            for job in jobs:
                job.result()
            scored = [
                (
                    name,
                    [pool.submit(scores, options.data, folder / model_name(recipe, s), how) for s in seeds],
                )
                for name, recipe, seeds, how in arms()
            ]
            rows = [
                [name, *(summary([run.result()[figure] for run in runs]) for figure in FIGURES)]
                for name, runs in scored
            ]
    common.print_table(("Arm", *FIGURES), rows)


if __name__ == "__main__":
    main()
