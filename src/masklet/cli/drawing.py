"""The commands that write video: `render` and `redact`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import masklet
from masklet.cli.printing import print_line, progress_bar
from masklet.cli.running import Device, End, Fps, Start
from masklet.settings import Settings

Replace = Annotated[bool, Option("--overwrite", help="Replace what this command wrote there before.")]
Moved = Annotated[Path | None, Option(help="Where the result's video is, if it has moved.")]


def render(
    results: Annotated[Path, Argument(help="One video's result.")],
    output: Annotated[Path, Option("--output", "-o", help="An .mp4 file, or .webm or .mov for a cutout.")],
    style: Annotated[str, Option(help="overlay, or cutout with an alpha channel.")] = "overlay",
    classes: Annotated[str | None, Option(help="Draw only these classes, such as person,dog.")] = None,
    ids: Annotated[str | None, Option(help="Draw only these tracks, such as 1,4.")] = None,
    video: Moved = None,
    overwrite: Replace = False,
) -> None:
    """Draw a result's tracks on its video, with the sound kept."""
    chosen = None if ids is None else _ids(ids, "--ids", "1,4")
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


def redact(
    video: Annotated[Path, Argument(help="A video file, or a folder of frames.")],
    output: Annotated[Path, Option("--output", "-o", help="The video to write, such as safe.mp4.")],
    classes: Annotated[str, Option(help="What to hide, such as person,car.")] = "person",
    keep: Annotated[
        list[str] | None,
        Option(metavar="RESULTS:ID,...", help="Spare these tracks of a result of the video."),
    ] = None,
    sound: Annotated[bool, Option("--sound", help="Keep the sound, voices and all.")] = False,
    size: Annotated[int | None, Option(help="The short side that the networks see, in pixels.")] = None,
    start: Start = None,
    end: End = None,
    fps: Fps = None,
    detector: Annotated[str, Option(help="As for run.")] = str(Settings.detector),
    segmenter: Annotated[str, Option(help="As for run.")] = str(Settings.segmenter),
    device: Device = "auto",
    overwrite: Replace = False,
) -> None:
    """Paint over every object of some classes, for good. The same command again resumes."""
    spared: dict[str, list[int]] = {}
    for text in keep or ():
        result, _, ids = text.rpartition(":")
        spared.setdefault(result, []).extend(_ids(ids if result else "", "--keep", "out/street:1,4"))
    with progress_bar(video.name) as progress:
        done = masklet.redact(
            video,
            output,
            classes=classes,
            keep=spared,
            sound=sound,
            size=size,
            fps=fps,
            start=start,
            end=end,
            detector=detector,
            segmenter=segmenter,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    amount = f"{done.covered:.1f}% of the picture, in {done.frames_with_fill} of {done.num_frames} frames"
    print_line(f"Wrote {output}{'' if sound else ', without sound'}: hid {amount}")
    print_line("A detector can miss things, so watch it before you share it.")


def _ids(text: str, option: str, example: str) -> list[int]:
    try:
        return [int(id) for id in text.split(",")]
    except ValueError:
        raise BadParameter(f"expected track ids, as in {example}", param_hint=option) from None
