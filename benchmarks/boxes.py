"""J&F on `davis` from each object's first true box alone."""

import time

import masklet
from benchmarks import common
from masklet.training.distillation.agreement import box_of


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--preset", default="balanced")
    parser.add_argument("--only", nargs="*", help="some of the sequences")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print(common.processor(options.device), end="\n\n")
    truth, found, seconds = masklet.load_all(options.data / "davis/truth"), {}, 0.0
    for name, path in common.videos(options.data, "davis").items():
        if name in (options.only or truth):
            boxes = [box_of(truth[name], track.id, track.first_frame) for track in truth[name]]
            pipeline = masklet.Pipeline(boxes=boxes, preset=options.preset, device=options.device)
            pipeline.load()
            start = time.perf_counter()
            found[name] = pipeline.run(path)
            seconds += time.perf_counter() - start
    report = masklet.evaluate(truth, found, metrics=["jf"], partial=True)
    common.print_table(["Sequence", "J&F"], ([name, each["J&F"]] for name, each in report.by_video.items()))
    frames = sum(tracks.video.num_frames for tracks in found.values())
    figures = {name: report.overall[name] for name in ("J&F", "J", "F")} | {
        "frames a second": frames / seconds
    }
    common.print_table(list(figures), [figures.values()])


if __name__ == "__main__":
    main()
