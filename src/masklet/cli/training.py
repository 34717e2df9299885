"""The command that learns: `train`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from masklet.cli.printing import print_line, progress_bar
from masklet.cli.running import Device

Data = Annotated[list[Path], Argument(help="Annotated video or pictures, in any format that masklet reads.")]
Model = Annotated[Path, Option("--output", "-o", help="The model's folder.")]
Classes = Annotated[str | None, Option(help="Learn only these, such as person,dog; or a vocabulary's.")]
Weights = Annotated[str | None, Option(help="Each data set's share of the examples, such as 0.8,0.2.")]
Validation = Annotated[list[Path] | None, Option(help="Annotations to score on, and not learn from.")]
Footage = Annotated[list[Path] | None, Option(help="A folder with the annotations' videos.")]
Size = Annotated[int | None, Option(help="The short side that the network sees, in pixels.")]
Seed = Annotated[int, Option(help="Decides the first weights and the examples.")]
Replace = Annotated[bool, Option("--overwrite", help="Replace a model or other training there.")]


def train(
    data: Data,
    output: Model,
    minutes: Annotated[float | None, Option(help="About how long to train; 20 for the small recipe.")] = None,
    steps: Annotated[
        int | None, Option(help="How many steps to train; 26,000 for the paper's recipe.")
    ] = None,
    recipe: Annotated[str | None, Option(help="small (the default on a CPU) or paper (on a GPU).")] = None,
    classes: Classes = None,
    weights: Weights = None,
    validation: Validation = None,
    footage: Footage = None,
    encoder: Annotated[
        str | None, Option(help="A checkpoint with a ResNet: a hub name, or a folder.")
    ] = None,
    size: Size = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Replace = False,
) -> None:
    """Train a HEVis model on your annotations, for run --model. The same command again resumes."""
    shares = parse_weights(weights)
    from masklet import training

    with progress_bar(output.name) as progress:
        model = training.train(
            data,
            output,
            minutes=minutes,
            steps=steps,
            recipe=recipe,
            classes=classes,
            weights=shares,
            validation=validation or (),
            footage=footage or (),
            encoder=encoder,
            size=size,
            seed=seed,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    if speaks():
        figures = "".join(f", {name} {value:.1f}" for name, value in model.figures.items())
        print_line(f"{output}: {model.steps} steps{figures}; knows {', '.join(model.classes)}")
        print_usage("model", output)


def parse_weights(weights: str | None) -> list[float] | None:
    try:
        return [float(weight) for weight in weights.split(",")] if weights else None
    except ValueError:
        raise BadParameter("expected numbers, such as 0.8,0.2", param_hint="--weights") from None


def speaks() -> bool:
    """Of the processes that a launcher started, one does."""
    return os.environ.get("RANK", "0") == "0"


def print_usage(option: str, folder: Path) -> None:
    print_line(f"To use it: masklet run VIDEO -o OUT --{option} {shlex.quote(str(folder))}")
