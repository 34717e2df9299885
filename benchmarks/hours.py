"""Whether memory stays flat and time linear as a video grows, and how long merging many tracklets takes."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np

import masklet
from benchmarks import common
from masklet.linking import TrackletFeatures
from masklet.linking.building import link_and_label
from masklet.video import open_video, write_video
from masklet.vocabulary import Vocabulary
from masklet.vocabulary.classes import COCO

LOOP = 1000  # frames of six-people, in which four or five come and go


def looped(loop: Path, path: Path, frames: int) -> Path:
    with av.open(str(loop)) as source, av.open(str(path), "w") as output:
        stream, length = output.add_stream_from_template(source.streams[0]), source.streams[0].duration
        for turn in range(frames // LOOP):
            source.seek(0)
            for packet in (packet for packet in source.demux() if packet.size):
                packet.pts, packet.dts, packet.stream = (
                    packet.pts + turn * length,
                    packet.dts + turn * length,
                    stream,
                )
                output.mux(packet)
    return path


def measured(work: Callable[[], object]) -> tuple[float, float]:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start, common.peak_gigabytes()


def track(video: Path, output: Path, preset: str) -> tuple[float, float]:
    pipeline = masklet.Pipeline(preset=preset, device="cpu")
    pipeline.run(frame.image for frame in islice(open_video(video).frames(), 80, 100))
    return measured(partial(pipeline.run, video, output, overlay=False))


def use(command: str, result: Path) -> tuple[float, float]:
    work = {
        "export": partial(masklet.export, result, result / "coco.json", "coco"),
        "eval": partial(masklet.evaluate, result, result),
        "render": partial(masklet.render, result, result / "drawn.mp4"),
    }
    return measured(work[command])


def tracklets(count: int, lanes: int = 10, tracklets: int = 5) -> dict[int, TrackletFeatures]:
    """Ten objects in view at a time, at 24 frames a second. Each is lost and found again four times."""
    random, made = np.random.default_rng(0), {}
    for first in range(0, count, tracklets):
        colours, appearance = random.gamma(0.1, size=(3, 294)), random.normal(size=384)
        turn, lane = divmod(first // tracklets, lanes)
        for observations in range(tracklets):
            frames = 30 * (turn * tracklets + observations) + lane + np.arange(24)
            x, y = 4 * (frames - 30 * turn * tracklets), np.full(24, 100 * lane)
            path = np.column_stack([frames, frames / 24, 0 * y, x, y, x + 60, y + 90]).astype(float)
            scores = np.float32(np.arange(len(COCO)) == 0)
            looks = (
                np.float32(appearance + random.normal(0, 0.4, 384)),
                np.float32(colours * random.gamma(4, size=(3, 294))),
            )
            made[first + observations] = TrackletFeatures(
                path[:8], path[-8:], 24, 24, 24, 22.0, 22 * scores, 0 * scores, *looks
            )
    return made


def merge(count: int, max_objects: int | None) -> list[object]:
    made, start = tracklets(count), time.perf_counter()
    tracks, _ = link_and_label(made, Vocabulary(None, COCO), COCO, 0.5, 20.0, 3 * count, max_objects)
    return [count, max_objects or "", len(tracks), time.perf_counter() - start, common.peak_gigabytes()]


def alone(work: Callable[..., object], *arguments: object) -> object:
    with common.worker() as worker:
        return worker.submit(work, *arguments).result()


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--frames", type=int, nargs="*", default=[2000, 20_000], help=f"multiples of {LOOP}")
    parser.add_argument("--tracklets", type=int, nargs="*", default=[50_000])
    parser.add_argument("--preset", default="fast")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    rows = (alone(merge, count, most) for count in options.tracklets for most in (None, 10))
    common.print_table(["Tracklets", "--max-objects", "Tracks", "Seconds", "Peak GB"], rows)
    with tempfile.TemporaryDirectory() as scratch:
        (source,), loop, rows = (
            common.videos(options.data, "six-people").values(),
            Path(scratch, "loop.mp4"),
            [],
        )
        write_video(loop, ((s.time, s.image) for s in islice(open_video(source).frames(), LOOP)), 10)
        for frames in options.frames:
            video = looped(loop, Path(scratch, f"{frames}.mp4"), frames)
            figures = [alone(track, video, Path(scratch, "out"), options.preset)]
            result = Path(scratch, "out", video.stem)
            figures += [alone(use, command, result) for command in ("export", "eval", "render")]
            cells = (f"{1000 * seconds / frames:.2f} ms, {1000 * peak:.0f} MB" for seconds, peak in figures)
            rows.append([frames, len(masklet.load(result)), *cells])
    common.print_table(["Frames", "Tracks", "run", "export", "eval", "render"], rows)


if __name__ == "__main__":
    main()
