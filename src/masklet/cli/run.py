"""`masklet run`."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Context, Option

from masklet.cli import options
from masklet.cli.printing import complain, print_line, print_tracks, progress_bar
from masklet.cli.signals import sigterm_as_ctrl_c
from masklet.settings import OPTIONS, Settings

if TYPE_CHECKING:
    from masklet.pipeline.batch import Batch, Outcome

log = logging.getLogger(__name__)


@options.takes_settings(*(name for name, option in OPTIONS.items() if option.help))
def run(
    context: Context,
    inputs: Annotated[
        list[str], Argument(help="Video files, folders of frames, folders of either; or a URL or camera:0.")
    ],
    output: options.ResultsFolder,
    overlay: Annotated[bool, Option(help="Write overlay.mp4.")] = True,
    overwrite: options.OverwriteResult = False,
    device: options.Device = "auto",
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread the videos over this Ray cluster.")
    ] = None,
    **settings: Any,
) -> None:
    """Find every object in videos, with its masks, a lasting id and a class."""
    from masklet.pipeline.batch import Batch

    settings = options.with_models(context, settings, Settings(**settings).mode)
    track_inputs(Batch(output, Settings(**settings), device, overlay, overwrite), inputs, ray)


def track_inputs(batch: "Batch", inputs: list[str], ray: str | None) -> None:
    """Track one live source or any number of videos, and print what was found."""
    from masklet.video import LiveSource

    if len(inputs) == 1 and ray is None and (live_source := LiveSource.parse(inputs[0])):
        _track_live(batch, inputs[0], live_source.name)
    else:
        videos = batch.find_videos(inputs, load=ray is None)
        _report(_track_here(batch, videos) if ray is None else batch.track_on_ray(videos, ray), len(videos))


def _track_live(batch: "Batch", address: str, name: str) -> None:
    """Track until the source ends, or a user or a service manager stops us."""
    log.info("Tracking %s; Ctrl-C stops it and keeps the result", name)
    with sigterm_as_ctrl_c(), progress_bar(name) as progress:
        tracks = batch.pipeline.run(
            address, batch.output, name=name, overwrite=batch.overwrite, progress=progress
        )
    print_tracks(tracks, batch.output / name)


def _track_here(batch: "Batch", videos: dict[str, Path]) -> Iterator["Outcome"]:
    for name, path in videos.items():
        with progress_bar(name) as progress:
            outcome = batch.track(name, path, progress)
        yield outcome


def _report(outcomes: Iterator["Outcome"], total: int) -> None:
    skipped, failed = 0, []
    for outcome in outcomes:
        skipped += outcome.skipped
        if not outcome.error:
            print_tracks(outcome.tracks, outcome.folder)
        else:
            failed.append(name := outcome.folder.name)
            complain(outcome.error if total == 1 or name in outcome.error else f"{name}: {outcome.error}")
    if total > 1:
        tracked = total - skipped - len(failed)
        print_line(f"{total} videos: {tracked} tracked, {skipped} finished already, {len(failed)} failed")
    if failed and total > 1:
        complain(f"{len(failed)} of {total} videos failed: {', '.join(failed)}")
    if failed:
        raise typer.Exit(1)
