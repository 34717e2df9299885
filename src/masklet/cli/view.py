"""`masklet view`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from masklet.cli.signals import sigterm_as_ctrl_c


def view(
    results: Annotated[Path, Argument(help="The output folder of run, or one video's folder in it.")],
    port: Annotated[int, Option(help="On 127.0.0.1. By default, any that is free.", show_default=False)] = 0,
    browser: Annotated[bool, Option(help="Open the page in your browser.")] = True,
    video: Annotated[Path | None, Option(help="Where the video, or a folder of them, has moved to.")] = None,
) -> None:
    """Look at the tracks in a browser, and correct them."""
    from masklet import viewer

    with sigterm_as_ctrl_c():  # so that the tables are finished
        viewer.view(results, port=port, browser=browser, video=video)
