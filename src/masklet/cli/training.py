"""The command that learns: `train`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from masklet.cli.printing import print_line, progress_bar
from masklet.cli.running import Device


def train(
    data: Annotated[
        list[Path], Argument(help="Annotated video or pictures, in any format that masklet reads.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model's folder.")],
    minutes: Annotated[float | None, Option(help="About how long to train; 20 for the small recipe.")] = None,
    steps: Annotated[
        int | None, Option(help="How many steps to train; 26,000 for the paper's recipe.")
    ] = None,
    recipe: Annotated[str | None, Option(help="small (the default on a CPU) or paper (on a GPU).")] = None,
    classes: Annotated[
        str | None, Option(help="Learn only these, such as person,dog; or a vocabulary's.")
    ] = None,
    weights: Annotated[
        str | None, Option(help="Each data set's share of the clips, such as 0.8,0.2.")
    ] = None,
    validation: Annotated[
        list[Path] | None, Option(help="Annotations to score on, and not learn from.")
    ] = None,
    footage: Annotated[list[Path] | None, Option(help="A folder with the annotations' videos.")] = None,
    encoder: Annotated[
        str | None, Option(help="A checkpoint with a ResNet: a hub name, or a folder.")
    ] = None,
    size: Annotated[int | None, Option(help="The short side that the network sees, in pixels.")] = None,
    seed: Annotated[int, Option(help="Decides the first weights and the clips.")] = 0,
    device: Device = "auto",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a model or other training there.")
    ] = False,
) -> None:
    """Train a HEVis model on your annotations, for run --model. The same command again resumes."""
    try:
        shares = [float(weight) for weight in weights.split(",")] if weights else None
    except ValueError:
        raise BadParameter("expected numbers, such as 0.8,0.2", param_hint="--weights") from None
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
    if os.environ.get("RANK", "0") == "0":  # of the processes that a launcher started, one speaks
        figures = "".join(f", {name} {value:.1f}" for name, value in model.figures.items())
        print_line(f"{output}: {model.steps} steps{figures}; knows {', '.join(model.classes)}")
        print_line(f"To use it: masklet run VIDEO -o OUT --model {shlex.quote(str(output))}")
