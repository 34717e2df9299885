"""`masklet export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import masklet
from masklet.cli.options import Like


def export(
    results: Annotated[Path, Argument(help="Results, or annotations in any format that masklet reads.")],
    format: Annotated[
        str, Option(help="davis, ytvis, ytvis-annotations, mot, mots, coco, yolo, cvat or csv.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="A folder, or a file with the format's suffix.")],
    like: Like = None,
    images: Annotated[bool, Option("--images", help="Write the frames too, for a training set.")] = False,
    every: Annotated[int, Option(help="Keep only every Nth frame.", metavar="N")] = 1,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export.")] = False,
) -> None:
    """Write tracks in another tool's format."""
    masklet.export(results, output, format, like=like, images=images, every=every, overwrite=overwrite)
    print(f"Wrote {output}")
