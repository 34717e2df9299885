"""A student of the first 900 frames of `six-people`, against `accurate` on the rest: two people new to it."""

import tempfile
import time
from itertools import islice
from pathlib import Path

import masklet
from benchmarks import common, stock
from masklet.video import open_video, write_video

LEARNED = 900


def halves(data: Path, folder: Path) -> list[Path]:
    (source,), parts = common.videos(data, "six-people").values(), [folder / "first.mp4", folder / "rest.mp4"]
    for path, (start, stop) in zip(parts, ((0, LEARNED), (LEARNED, None)), strict=True):
        if not path.exists():
            frames = islice(open_video(source).frames(), start, stop)
            write_video(path, ((frame.time, frame.image) for frame in frames), 10, "near_lossless")
    return parts


def measure(rest: Path, folder: Path, name: str, **settings: object) -> list[object]:
    """Its agreement with the teacher, its masks in frames where the teacher has none, and its speed."""
    teacher = masklet.run(rest, folder / "accurate", preset="accurate", classes=["person"], device="cpu")
    pipeline = masklet.Pipeline(classes=["person"], device="cpu", **settings)
    pipeline.run([decoded.image for decoded in islice(open_video(rest).frames(), 100, 110)])
    start = time.perf_counter()
    found = pipeline.run(rest, folder / name, overlay=False, overwrite=True)
    speed = found.video.num_frames / (time.perf_counter() - start)
    empty = {frame.index for frame in teacher.frames() if not frame}
    strays = [masks.keys() & empty for masks in found.masks_by_track().values()]
    ghosts = sum(2 * len(frames) > track.num_frames for frames, track in zip(strays, found, strict=True))
    agreement = masklet.evaluate(teacher, found, metrics=["jf"]).overall["J&F_in_view"]
    return [name, agreement, len(found), ghosts, f"{len(set().union(*strays))} of {len(empty)}", speed]


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--keep", type=Path, help="a folder for the labels and the model, which are reused")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        first, rest = halves(options.data, folder := Path(options.keep or scratch))
        with common.worker() as worker:
            how = {"minutes": options.minutes, "classes": "person", "device": "cpu"}
            model = worker.submit(masklet.distill, first, folder / "model", **how).result()
        rows = ([name, *vars(agreement).values()] for name, agreement in model.agreement.items())
        common.print_table([f"{model.steps} steps; held out", "J&F in view", "HOTA", "Frames a second"], rows)
        contenders = {"student": {"model": model}, "balanced": {}, "fast": {"preset": "fast"}}
        with common.worker() as worker:
            rows = [worker.submit(measure, rest, folder, n, **how).result() for n, how in contenders.items()]
        stock_seconds = stock.seconds_a_frame(rest, range(40, 494, 80))
    header = "The rest", "J&F in view", "Tracks", "False ones", "Empty frames with a mask", "Frames a second"
    common.print_table([*header, "× stock"], ([*row, stock_seconds * row[-1]] for row in rows))


if __name__ == "__main__":
    main()
