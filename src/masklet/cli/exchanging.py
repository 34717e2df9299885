"""The commands that meet other tools' files: `export` and `eval`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import masklet
from masklet.cli.printing import print_report

Like = Annotated[Path | None, Option(help="A YouTube-VIS annotation file, for its video and category ids.")]


def export(
    results: Annotated[Path, Argument(help="Results, or annotations in any format that masklet reads.")],
    format: Annotated[str, Option(help="davis, ytvis, ytvis-annotations, mots, coco, yolo, cvat or csv.")],
    output: Annotated[Path, Option("--output", "-o", help="A folder, or a file with the format's suffix.")],
    like: Like = None,
    images: Annotated[bool, Option("--images", help="Write the frames too, for a training set.")] = False,
    every: Annotated[int, Option(help="Keep only every Nth frame.", metavar="N")] = 1,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export.")] = False,
) -> None:
    """Write tracks in another tool's format."""
    masklet.export(results, output, format, like=like, images=images, every=every, overwrite=overwrite)
    print(f"Wrote {output}")


def evaluate(
    truth: Annotated[Path, Argument(help="Annotations in any format that masklet reads.")],
    predictions: Annotated[Path, Argument(help="Results, or any format that masklet reads.")],
    as_json: Annotated[bool, Option("--json", help="Print the overall figures as one JSON object.")] = False,
    metrics: Annotated[str, Option(help="Which metrics to compute.")] = "ap,jf,hota,clear",
    partial: Annotated[bool, Option("--partial", help="Score only the videos that both have.")] = False,
    like: Like = None,
) -> None:
    """Score predictions against the truth: YouTube-VIS AP, DAVIS J&F, HOTA and sMOTSA."""
    report = masklet.evaluate(
        truth, predictions, metrics=metrics.lower().split(","), like=like, partial=partial
    )
    if as_json:
        print(json.dumps(report.overall, indent=1))
    else:
        print_report(report)
