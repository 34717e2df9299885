"""`masklet node`."""

from typing import Annotated

from typer import Argument, Option


def node(
    ray_options: Annotated[list[str] | None, Argument(help="More options for ray start.")] = None,
    join: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The head to join. Without it, this is the head.")
    ] = None,
    port: Annotated[int, Option(help="Where the head listens.")] = 6379,
) -> None:
    """Run a node of a Ray cluster for run --ray, until Ctrl-C."""
    from masklet.pipeline.ray_node import run_node

    run_node(join, port, ray_options or ())
