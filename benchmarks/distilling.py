"""Distil a student on the first 900 frames of `six-people`, and compare it with `accurate` on the rest.

The rest shows two people that are new to the student.
"""

import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

import masklet
from benchmarks import common
from masklet.video import open_video, write_video

TRAINING_FRAMES = 900


def split_video(data: Path, folder: Path) -> list[Path]:
    """Write the training frames and the rest as two videos, unless they are there."""
    (source,) = common.videos(data, "six-people").values()
    parts = [folder / "first.mp4", folder / "rest.mp4"]
    for path, (start, stop) in zip(parts, ((0, TRAINING_FRAMES), (TRAINING_FRAMES, None)), strict=True):
        if not path.exists():
            frames = islice(open_video(source).frames(), start, stop)
            write_video(path, ((frame.time, frame.image) for frame in frames), 10, "near_lossless")
    return parts


def measure(rest: Path, folder: Path, name: str, **settings: Any) -> list[Any]:
    """Return a method's agreement with the teacher, its false positives in empty frames, and its speed."""
    teacher = masklet.run(rest, folder / "accurate", preset="accurate", classes=["person"], device="cpu")
    pipeline = masklet.Pipeline(classes=["person"], device="cpu", **settings)
    pipeline.run([decoded.image for decoded in islice(open_video(rest).frames(), 100, 110)])
    start = time.perf_counter()
    found = pipeline.run(rest, folder / name, overlay=False, overwrite=True)
    speed = found.video.num_frames / (time.perf_counter() - start)
    empty = {frame.index for frame in teacher.frames() if not frame}
    false_frames = [masks.keys() & empty for masks in found.masks_by_track().values()]
    false_tracks = sum(
        2 * len(frames) > track.num_frames for frames, track in zip(false_frames, found, strict=True)
    )
    agreement = masklet.evaluate(teacher, found, metrics=["jf"]).overall["J&F_in_view"]
    return [
        name,
        agreement,
        len(found),
        false_tracks,
        f"{len(set().union(*false_frames))} of {len(empty)}",
        speed,
    ]


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--keep", type=Path, help="a folder for the labels and the model, which are reused")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        first, rest = split_video(options.data, folder := Path(options.keep or scratch))
        with common.worker() as worker:
            model = worker.submit(
                masklet.distill,
                first,
                folder / "model",
                minutes=options.minutes,
                classes="person",
                device="cpu",
            ).result()
        held_out = ([name, *vars(agreement).values()] for name, agreement in model.agreement.items())
        common.print_table(
            [f"{model.steps} steps; held out", "J&F in view", "HOTA", "Frames a second"], held_out
        )
        methods: dict[str, dict[str, Any]] = {
            "student": {"model": model},
            "balanced": {},
            "fast": {"preset": "fast"},
        }
        with common.worker() as worker:
            rows = [
                worker.submit(measure, rest, folder, name, **settings).result()
                for name, settings in methods.items()
            ]
    header = (
        "The rest",
        "J&F in view",
        "Tracks",
        "False positives",
        "Empty frames with a mask",
        "Frames a second",
    )
    common.print_table(header, rows)


if __name__ == "__main__":
    main()
