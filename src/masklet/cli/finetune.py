"""`masklet finetune`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from masklet.cli import options
from masklet.cli.printing import is_main_process, print_line, print_table, print_usage, progress_bar
from masklet.settings import FINETUNABLE


def finetune(
    stage: Annotated[str, Argument(help=", ".join(FINETUNABLE) + ".")],
    data: options.Data,
    output: options.ModelFolder,
    minutes: Annotated[float | None, Option(help="About how long to train; 5.")] = None,
    steps: options.Steps = None,
    base: Annotated[str | None, Option(help="The checkpoint to start from; the one that run uses.")] = None,
    classes: options.Classes = None,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Name or merge a class, as in ape=monkey.")
    ] = None,
    ignore: Annotated[str | None, Option(help="Classes that are neither objects nor background.")] = None,
    sparse: Annotated[
        list[Path] | None, Option(help="One of the sets that leaves objects unlabelled.")
    ] = None,
    weights: options.Weights = None,
    validation: options.Validation = None,
    footage: options.Footage = None,
    whole: Annotated[
        bool, Option("--whole", help="Train the backbone too: for much data and a GPU.")
    ] = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.OverwriteModel = False,
) -> None:
    """Fine-tune one of the pretrained networks on your annotations. The same command again resumes."""
    shares, pairs = options.parse_weights(weights), [text.partition("=")[::2] for text in rename or ()]
    if not all(name.strip() for pair in pairs for name in pair):
        raise BadParameter("expected OLD=NEW, such as ape=monkey", param_hint="--rename")
    from masklet import training

    with progress_bar(output.name) as progress:
        tuned = training.finetune(
            stage,
            data,
            output,
            minutes=minutes,
            steps=steps,
            base=base,
            classes=classes,
            rename=dict(pairs),
            ignore=ignore,
            sparse=sparse or (),
            weights=shares,
            validation=validation or (),
            footage=footage or (),
            whole=whole,
            seed=seed,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    if is_main_process():
        print_line(f"{output}: {tuned.steps} steps")
        figures = [
            (name, round(tuned.before[name], 1), round(after, 1)) for name, after in tuned.after.items()
        ]
        rows = (
            (name, old, new, "worse" if new < old else "better" if new > old else "")
            for name, old, new in figures
        )
        print_table(("on held-out frames", "before", "after", ""), rows)
        print_usage(stage, output)
