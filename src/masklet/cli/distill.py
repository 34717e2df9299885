"""`masklet distill`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from masklet.cli import options
from masklet.cli.printing import is_main_process, print_line, print_table, print_usage, progress_bar
from masklet.settings import DEFAULT_CHECKPOINTS, LABEL_FRAMES, Mode

_TEACHER = "The teacher"


@options.takes_settings("boxes", "max_objects", "fps", *DEFAULT_CHECKPOINTS)
def distill(
    context: Context,
    videos: Annotated[
        list[Path], Argument(help="Videos, folders of them, or results that they have already.")
    ],
    output: options.ModelFolder,
    minutes: Annotated[float | None, Option(help="About how long to train, after labelling; 20.")] = None,
    steps: options.Steps = None,
    classes: Annotated[str | None, Option(help="Learn only these, such as person,dog.")] = None,
    label_frames: Annotated[
        int, Option(help="Label at most this many frames.", rich_help_panel=_TEACHER)
    ] = LABEL_FRAMES,
    labels: Annotated[
        Path | None, Option(help="Where to keep them; MODEL-labels.", rich_help_panel=_TEACHER)
    ] = None,
    preset: Annotated[
        str | None, Option(help="accurate, or balanced with --box.", rich_help_panel=_TEACHER)
    ] = None,
    size: options.Size = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.OverwriteModel = False,
    **settings: Any,
) -> None:
    """Make a quick model of your own footage, with no annotations. The same command again resumes."""
    from masklet import training

    settings = options.with_models(context, settings, Mode.BOXES if "boxes" in settings else Mode.DETECTOR)
    settings = options.with_models(context, settings, Mode.MODEL)  # the student's
    with progress_bar(output.name) as progress:
        model = training.distill(
            videos,
            output,
            minutes=minutes,
            steps=steps,
            classes=classes,
            label_frames=label_frames,
            labels=labels,
            preset=preset,
            size=size,
            seed=seed,
            device=device,
            overwrite=overwrite,
            progress=progress,
            **settings,
        )
    if is_main_process():
        print_line(f"{output}: {model.steps} steps; knows {', '.join(model.classes)}")
        print_line(f"Agreement with the teacher on {model.held_out_frames} held-out, model-labelled frames:")
        rows = ([name, *(f"{x:.1f}" for x in vars(each).values())] for name, each in model.agreement.items())
        print_table(("", "J&F in view", "HOTA", "frames a second"), rows)
        print_usage("model", output)
