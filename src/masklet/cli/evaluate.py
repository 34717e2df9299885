"""`masklet eval`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import masklet
from masklet.cli.options import Like
from masklet.cli.printing import print_report


def evaluate(
    truth: Annotated[Path, Argument(help="Annotations in any format that masklet reads.")],
    predictions: Annotated[Path, Argument(help="Results, or any format that masklet reads.")],
    as_json: Annotated[bool, Option("--json", help="Print the overall figures as one JSON object.")] = False,
    metrics: Annotated[str, Option(help="Which metrics to compute.")] = "ap,jf,hota,clear,identity",
    partial: Annotated[bool, Option("--partial", help="Score only the videos that both have.")] = False,
    like: Like = None,
) -> None:
    """Score predictions against the truth: YouTube-VIS AP, DAVIS J&F, HOTA, MOTA and IDF1."""
    report = masklet.evaluate(
        truth, predictions, metrics=metrics.lower().split(","), like=like, partial=partial
    )
    if as_json:
        print(json.dumps(report.overall, indent=1))
    else:
        print_report(report)
