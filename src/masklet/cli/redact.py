"""`masklet redact`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import masklet
from masklet.cli import options
from masklet.cli.printing import print_line, progress_bar


@options.takes_settings("size", "start", "end", "fps", "detector", "segmenter")
def redact(
    context: Context,
    video: Annotated[Path, Argument(help="A video file, or a folder of frames.")],
    output: Annotated[Path, Option("--output", "-o", help="The video to write, such as safe.mp4.")],
    classes: Annotated[str, Option(help="What to hide, such as person,car.")] = "person",
    keep: Annotated[
        list[str] | None,
        Option(metavar="RESULTS:ID,...", help="Spare these tracks of a result of the video."),
    ] = None,
    sound: Annotated[bool, Option("--sound", help="Keep the sound, voices and all.")] = False,
    device: options.Device = "auto",
    overwrite: options.OverwriteVideo = False,
    **settings: Any,
) -> None:
    """Paint over every object of some classes, for good. The same command again resumes."""
    spared: dict[str, list[int]] = {}
    for text in keep or ():
        result, _, ids = text.rpartition(":")
        spared.setdefault(result, []).extend(
            options.parse_ids(ids if result else "", "--keep", "out/street:1,4")
        )
    with progress_bar(video.name) as progress:
        done = masklet.redact(
            video,
            output,
            classes=classes,
            keep=spared,
            sound=sound,
            device=device,
            overwrite=overwrite,
            progress=progress,
            **options.with_models(context, settings),
        )
    amount = f"{done.covered:.1f}% of the picture, in {done.frames_with_fill} of {done.num_frames} frames"
    print_line(f"Wrote {output}{'' if sound else ', without sound'}: hid {amount}")
    print_line("A detector can miss things, so watch it before you share it.")
