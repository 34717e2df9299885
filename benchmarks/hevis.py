"""Check that HEVis learns: train it on `crossings`, and score it there, on unseen objects, and for speed."""

import tempfile
import time
from pathlib import Path
from typing import Any

import masklet
from benchmarks import common
from masklet.video import open_video

SEEN = (
    *("bear", "breakdance-flare", "car-turn", "drift-turn", "elephant"),
    *("hike", "lucia", "mallard-water", "rollerblade"),
)
"""The sequences of `davis` whose objects `crossings` was made from."""


def footage(data: Path) -> dict[str, dict[str, Path]]:
    """Return the videos of the seen objects and of the unseen ones, by dataset."""
    unseen = {name: path for name, path in common.videos(data, "davis").items() if name not in SEEN}
    return {"crossings": common.videos(data, "crossings"), "davis": unseen}


def measure(data: Path, model: Path, device: str = "cpu", **settings: Any) -> dict[str, float]:
    """Score a model. Time runs from decoding to the store, with the networks loaded and no overlay."""
    pipeline, figures = masklet.Pipeline(model=model, device=device, **settings), {}
    for kind, (name, videos) in zip(("seen", "unseen"), footage(data).items(), strict=True):
        with tempfile.TemporaryDirectory() as scratch:
            results, capped = Path(scratch, "results"), Path(scratch, "davis")
            pipeline.run([next(open_video(next(iter(videos.values()))).frames()).image])
            start = time.perf_counter()
            frames = sum(pipeline.run(p, results, overlay=False).video.num_frames for p in videos.values())
            figures[f"frames a second, {kind}"] = frames / (time.perf_counter() - start)
            masklet.export(results, capped, "davis")
            report = masklet.evaluate(data / name / "truth", capped, metrics=["jf"], partial=True)
            figures[f"J&F, {kind}"] = report.overall["J&F"]
            if kind == "seen":
                report = masklet.evaluate(data / name / "instances.json", results, metrics=["ap"])
                figures["AP, seen"] = report.overall["AP"]
    return figures


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--keep", type=Path, help="a folder for the model, which is reused if it is there")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder, start = Path(options.keep or scratch), time.perf_counter()
        with common.worker() as worker:
            job = worker.submit(
                masklet.train, options.data / "crossings", folder, minutes=options.minutes, device="cpu"
            )
            print(
                f"{job.result().steps} steps; training took {(time.perf_counter() - start) / 60:.1f} minutes"
            )
        with common.worker() as worker:
            figures = worker.submit(measure, options.data, folder).result()
    common.print_table(list(figures), [figures.values()])


if __name__ == "__main__":
    main()
