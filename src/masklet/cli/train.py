"""`masklet train`."""

from typing import Annotated

from typer import Option

from masklet.cli import options
from masklet.cli.printing import is_main_process, print_line, print_usage, progress_bar


def train(
    data: options.Data,
    output: options.ModelFolder,
    minutes: Annotated[float | None, Option(help="About how long to train; 20 for the small recipe.")] = None,
    steps: Annotated[
        int | None, Option(help="How many steps to train; 26,000 for the paper's recipe.")
    ] = None,
    recipe: Annotated[str | None, Option(help="small (the default on a CPU) or paper (on a GPU).")] = None,
    classes: options.Classes = None,
    weights: options.Weights = None,
    validation: options.Validation = None,
    footage: options.Footage = None,
    encoder: Annotated[
        str | None, Option(help="A checkpoint with a ResNet: a hub name, or a folder.")
    ] = None,
    size: options.Size = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.OverwriteModel = False,
) -> None:
    """Train a HEVis model on your annotations, for run --model. The same command again resumes."""
    shares = options.parse_weights(weights)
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
    if is_main_process():
        figures = "".join(f", {name} {value:.1f}" for name, value in model.figures.items())
        print_line(f"{output}: {model.steps} steps{figures}; knows {', '.join(model.classes)}")
        print_usage("model", output)
