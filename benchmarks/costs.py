"""Measure what start-up, the overlay, large frames, a high frame rate and a crowd cost."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import av
import numpy as np

import masklet
from benchmarks import common
from masklet.structures.images import RgbImage, resize
from masklet.video import open_video, write_video

CLIP_FRAMES = 48
FIRST_FRAME = """
import os, sys, masklet.cli
masklet.run(sys.argv[1], device="cpu", progress=lambda *_: os._exit(0))
"""


def seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def command_seconds(*arguments: object) -> float:
    """Return the median time of three runs of Python with these arguments."""
    command = [sys.executable, *map(str, arguments)]
    return sorted(seconds(subprocess.run, command, check=True, capture_output=True) for _ in range(3))[1]


def write_transformed(source: Path, path: Path, transform: Callable[[RgbImage], RgbImage]) -> Path:
    """Write the first two seconds of a video, with each frame transformed."""
    frames = islice(open_video(source).frames(), CLIP_FRAMES)
    write_video(path, ((frame.time, transform(frame.image)) for frame in frames), 24)
    return path


def write_at_60(source: Path, path: Path) -> Path:
    """Write a video at 60 frames a second, with FFmpeg's motion interpolation."""
    with av.open(source) as container:
        graph, stream = av.filter.Graph(), container.streams.video[0]
        nodes = graph.add_buffer(stream), graph.add("minterpolate", "fps=60"), graph.add("buffersink")
        graph.link_nodes(*nodes).configure()
        images = []
        for frame in container.decode(stream):
            graph.vpush(frame)
            with suppress(BlockingIOError):
                while True:
                    images.append(graph.vpull().to_ndarray(format="rgb24"))
    write_video(path, ((number / 60, image) for number, image in enumerate(images)), 60)
    return path


def crowd(image: RgbImage) -> RgbImage:
    """Tile thirty copies of the middle of the frame, at 720p."""
    height, width = image.shape[:2]
    middle = image[height // 8 :, 3 * width // 8 : 11 * width // 16]
    return np.tile(resize(middle, 240, 128), (3, 10, 1))


def main() -> None:
    videos = common.videos(common.parser(__doc__).parse_args().data, "davis")
    print(common.processor(), end="\n\n")
    balanced, fast = common.warm_pipeline("balanced"), common.warm_pipeline("fast")
    print(f"--help: {command_seconds('-m', 'masklet', '--help'):.2f} s")
    print(f"First frame: {command_seconds('-c', FIRST_FRAME, videos['hike']):.1f} s")
    with tempfile.TemporaryDirectory() as scratch:
        some = list(videos.values())[::3]
        tracking = sum(seconds(fast.run, path, scratch, overlay=False) for path in some)
        drawing = sum(seconds(fast.run, path, scratch) for path in some)  # finished, so it only draws
        print(f"The overlay adds {drawing / tracking:.0%} to a fast run\n")

        usual = [videos[name] for name in ("hike", "kid-football")]
        smooth = [write_at_60(path, Path(scratch, f"{path.stem}-60.mp4")) for path in usual]
        for pipeline in (balanced, fast):
            for path in usual:  # so that both find the graphs warm
                pipeline.run(path)
            at_24, at_60 = (sum(seconds(pipeline.run, path) for path in paths) for paths in (usual, smooth))
            print(
                f"{pipeline.settings.preset}: 60 frames a second take {at_60 / at_24:.2f} times as long as 24"
            )

        transforms = {
            "854×480": lambda image: image,
            "1920×1080": lambda image: resize(image, 1080, 1920),
            "3840×2160": lambda image: resize(image, 2160, 3840),
            "30 people, 1280×720": crowd,
        }
        rows = []
        for number, (name, transform) in enumerate(transforms.items()):
            clip = write_transformed(videos["hike"], Path(scratch, f"{number}.mp4"), transform)
            times = [seconds(sum, (1 for _ in open_video(clip).frames()))]
            times.append(seconds(balanced.run, clip, scratch, overlay=False))
            people = sum(track.label == "person" for track in masklet.load(Path(scratch, clip.stem)))
            rows.append((name, *(round(1000 * each / CLIP_FRAMES) for each in times), people))
    common.print_table(("Footage", "Decoding (ms a frame)", "balanced (ms a frame)", "People found"), rows)


if __name__ == "__main__":
    main()
