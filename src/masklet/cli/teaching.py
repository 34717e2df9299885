"""The commands that teach masklet a user's own footage and classes: `distill` and `finetune`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from masklet.cli import training as shared
from masklet.cli.printing import print_line, print_table, progress_bar
from masklet.cli.running import Boxes, Device, Fps, MaxObjects
from masklet.settings import LABEL_FRAMES, STAGES, Settings

_TEACHER = "The teacher"
Steps = Annotated[int | None, Option(help="How many steps to train, in place of minutes.")]


def distill(
    videos: Annotated[
        list[Path], Argument(help="Videos, folders of them, or results that they have already.")
    ],
    output: shared.Model,
    minutes: Annotated[float | None, Option(help="About how long to train, after labelling; 20.")] = None,
    steps: Steps = None,
    classes: Annotated[str | None, Option(help="Learn only these, such as person,dog.")] = None,
    boxes: Boxes = None,
    max_objects: MaxObjects = None,
    label_frames: Annotated[
        int, Option(help="Label at most this many frames.", rich_help_panel=_TEACHER)
    ] = LABEL_FRAMES,
    labels: Annotated[
        Path | None, Option(help="Where to keep them; MODEL-labels.", rich_help_panel=_TEACHER)
    ] = None,
    preset: Annotated[
        str | None, Option(help="accurate, or balanced with --box.", rich_help_panel=_TEACHER)
    ] = None,
    detector: Annotated[str, Option(help="As for run.", rich_help_panel=_TEACHER)] = str(Settings.detector),
    segmenter: Annotated[str, Option(help="As for run.", rich_help_panel=_TEACHER)] = str(Settings.segmenter),
    fps: Fps = None,
    size: shared.Size = None,
    seed: shared.Seed = 0,
    device: Device = "auto",
    overwrite: shared.Replace = False,
) -> None:
    """Make a quick model of your own footage, with no annotations. The same command again resumes."""
    from masklet import training

    with progress_bar(output.name) as progress:
        model = training.distill(
            videos,
            output,
            minutes=minutes,
            steps=steps,
            classes=classes,
            boxes=boxes or (),
            max_objects=max_objects,
            label_frames=label_frames,
            labels=labels,
            preset=preset,
            detector=detector,
            segmenter=segmenter,
            fps=fps,
            size=size,
            seed=seed,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    if shared.speaks():
        print_line(f"{output}: {model.steps} steps; knows {', '.join(model.classes)}")
        print_line(f"Agreement with the teacher on {model.held_out_frames} held-out, model-labelled frames:")
        rows = ([name, *(f"{x:.1f}" for x in vars(each).values())] for name, each in model.agreement.items())
        print_table(("", "J&F in view", "HOTA", "frames a second"), rows)
        shared.print_usage("model", output)


def finetune(
    stage: Annotated[str, Argument(help=", ".join(STAGES) + ".")],
    data: shared.Data,
    output: shared.Model,
    minutes: Annotated[float | None, Option(help="About how long to train; 5.")] = None,
    steps: Steps = None,
    base: Annotated[str | None, Option(help="The checkpoint to start from; the one that run uses.")] = None,
    classes: shared.Classes = None,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Name or merge a class, as in ape=monkey.")
    ] = None,
    ignore: Annotated[str | None, Option(help="Classes that are neither objects nor background.")] = None,
    sparse: Annotated[
        list[Path] | None, Option(help="One of the sets that leaves objects unlabelled.")
    ] = None,
    weights: shared.Weights = None,
    validation: shared.Validation = None,
    footage: shared.Footage = None,
    whole: Annotated[
        bool, Option("--whole", help="Train the backbone too: for much data and a GPU.")
    ] = False,
    seed: shared.Seed = 0,
    device: Device = "auto",
    overwrite: shared.Replace = False,
) -> None:
    """Fine-tune one network of the staged method on your annotations. The same command again resumes."""
    shares, pairs = shared.parse_weights(weights), [text.partition("=")[::2] for text in rename or ()]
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
    if shared.speaks():
        print_line(f"{output}: {tuned.steps} steps")
        figures = [
            (name, round(tuned.before[name], 1), round(after, 1)) for name, after in tuned.after.items()
        ]
        rows = (
            (name, old, new, "worse" if new < old else "better" if new > old else "")
            for name, old, new in figures
        )
        print_table(("on held-out frames", "before", "after", ""), rows)
        shared.print_usage(stage, output)
