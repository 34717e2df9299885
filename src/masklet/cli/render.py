"""`masklet render`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import masklet
from masklet.cli import options
from masklet.cli.printing import print_line, progress_bar


def render(
    results: Annotated[Path, Argument(help="One video's result.")],
    output: Annotated[Path, Option("--output", "-o", help="An .mp4 file, or .webm or .mov for a cutout.")],
    style: Annotated[str, Option(help="overlay, or cutout with an alpha channel.")] = "overlay",
    classes: Annotated[str | None, Option(help="Draw only these classes, such as person,dog.")] = None,
    ids: Annotated[str | None, Option(help="Draw only these tracks, such as 1,4.")] = None,
    video: Annotated[Path | None, Option(help="Where the result's video is, if it has moved.")] = None,
    overwrite: options.OverwriteVideo = False,
) -> None:
    """Draw a result's tracks on its video, with the sound kept."""
    chosen = None if ids is None else options.parse_ids(ids, "--ids", "1,4")
    with progress_bar(output.name) as progress:
        masklet.render(
            results,
            output,
            style=style,
            classes=classes,
            ids=chosen,
            video=video,
            overwrite=overwrite,
            progress=progress,
        )
    print_line(f"Wrote {output}")
