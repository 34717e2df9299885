"""Check that memory stays flat and time linear as a video grows, and time the linking of many tracklets."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np

import masklet
from benchmarks import common
from masklet import linking
from masklet.config import TrackingConfig
from masklet.linking import TrackletFeatures
from masklet.linking.building import link_and_label
from masklet.video import open_video, write_video
from masklet.vocabulary import Vocabulary
from masklet.vocabulary.classes import COCO

LOOP = 1000  # frames of six-people, in which four or five come and go


def looped(loop: Path, path: Path, frames: int) -> Path:
    """Repeat a video of `LOOP` frames until it has `frames`, without encoding it again."""
    with av.open(str(loop)) as source, av.open(str(path), "w") as output:
        stream = output.add_stream_from_template(source.streams[0])
        duration = source.streams[0].duration or 0
        for turn in range(frames // LOOP):
            source.seek(0)
            for packet in source.demux():
                if packet.pts is None or packet.dts is None:  # the empty packet that ends a stream
                    continue
                packet.pts += turn * duration
                packet.dts += turn * duration
                packet.stream = stream
                output.mux(packet)
    return path


def measured(work: Callable[[], object]) -> tuple[float, float]:
    """Return the seconds that some work takes, and the peak gigabytes of the process."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start, common.peak_gigabytes()


def track(video: Path, output: Path, preset: str) -> tuple[float, float]:
    pipeline = masklet.Pipeline(preset=preset, device="cpu")
    pipeline.run(frame.image for frame in islice(open_video(video).frames(), 80, 100))
    return measured(partial(pipeline.run, video, output, overlay=False))


def use(command: str, result: Path) -> tuple[float, float]:
    work: dict[str, Callable[[], object]] = {
        "export": partial(masklet.export, result, result / "coco.json", "coco"),
        "eval": partial(masklet.evaluate, result, result),
        "render": partial(masklet.render, result, result / "drawn.mp4"),
    }
    return measured(work[command])


def synthetic_tracklets(count: int, lanes: int = 10, per_object: int = 5) -> dict[int, TrackletFeatures]:
    """Make up the tracklets of objects that cross in `lanes` at a time, at 24 frames a second."""
    random = np.random.default_rng(0)
    class_scores = (np.arange(len(COCO)) == 0).astype(np.float32)
    tracklets = {}
    for first_id in range(0, count, per_object):
        colours, embedding = random.gamma(0.1, size=(3, 294)), random.normal(size=384)
        turn, lane = divmod(first_id // per_object, lanes)
        for part in range(per_object):
            frames = 30 * (turn * per_object + part) + lane + np.arange(24)
            x, y = 4 * (frames - 30 * turn * per_object), np.full(24, 100 * lane)
            shots = np.zeros(24)
            path = np.column_stack([frames, frames / 24, shots, x, y, x + 60, y + 90])
            tracklets[first_id + part] = TrackletFeatures(
                head=path[:8],
                tail=path[-8:],
                num_frames=24,
                num_detected=24,
                num_classified=24,
                confidence_sum=22.0,
                detector_scores=22 * class_scores,
                classifier_scores=np.zeros_like(class_scores),
                embedding=(embedding + random.normal(0, 0.4, 384)).astype(np.float32),
                colours=(colours * random.gamma(4, size=(3, 294))).astype(np.float32),
            )
    return tracklets


def link(count: int, max_objects: int | None) -> list[object]:
    """Link `count` synthetic tracklets, and return a row of the table."""
    tracklets = synthetic_tracklets(count)
    start = time.perf_counter()
    linker = partial(linking.link, remember=20.0, config=TrackingConfig())
    tracks, _ = link_and_label(tracklets, Vocabulary("coco", COCO), COCO, 0.5, linker, 3 * count, max_objects)
    return [count, max_objects or "", len(tracks), time.perf_counter() - start, common.peak_gigabytes()]


def in_own_process(work: Callable[..., Any], *arguments: object) -> Any:
    with common.worker() as worker:
        return worker.submit(work, *arguments).result()


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--frames", type=int, nargs="*", default=[2000, 20_000], help=f"multiples of {LOOP}")
    parser.add_argument("--tracklets", type=int, nargs="*", default=[50_000])
    parser.add_argument("--preset", default="fast")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    rows = [in_own_process(link, count, limit) for count in options.tracklets for limit in (None, 10)]
    common.print_table(["Tracklets", "--max-objects", "Tracks", "Seconds", "Peak GB"], rows)
    with tempfile.TemporaryDirectory() as scratch:
        (source,) = common.videos(options.data, "six-people").values()
        loop = Path(scratch, "loop.mp4")
        write_video(
            loop, ((frame.time, frame.image) for frame in islice(open_video(source).frames(), LOOP)), 10
        )
        rows = []
        for frames in options.frames:
            video = looped(loop, Path(scratch, f"{frames}.mp4"), frames)
            figures = [in_own_process(track, video, Path(scratch, "out"), options.preset)]
            result = Path(scratch, "out", video.stem)
            figures += [in_own_process(use, command, result) for command in ("export", "eval", "render")]
            cells = (f"{1000 * seconds / frames:.2f} ms, {1000 * peak:.0f} MB" for seconds, peak in figures)
            rows.append([frames, len(masklet.load(result)), *cells])
    common.print_table(["Frames", "Tracks", "run", "export", "eval", "render"], rows)


if __name__ == "__main__":
    main()
