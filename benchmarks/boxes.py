"""Measure J&F on `davis` from each object's first ground-truth box alone."""

import time
from itertools import islice

import masklet
from benchmarks import common
from masklet.training.distillation.agreement import box_prompt
from masklet.video import open_video


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--preset", default="balanced")
    parser.add_argument("--only", nargs="*", help="some of the sequences")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print(common.processor(options.device), end="\n\n")
    truth = masklet.load_all(options.data / "davis/truth")
    pipeline = masklet.Pipeline(preset=options.preset, device=options.device)
    predictions: dict[str, masklet.Tracks] = {}
    seconds = 0.0
    for name, path in common.videos(options.data, "davis").items():
        if name not in (options.only or truth):
            continue
        boxes = [box_prompt(truth[name], track.id, track.first_frame) for track in truth[name]]
        if not predictions:  # load the graphs before the clock starts
            images = [frame.image for frame in islice(open_video(path).frames(), 2)]
            pipeline.run(images, boxes=[boxes[0]._replace(frame=0)])
        start = time.perf_counter()
        predictions[name] = pipeline.run(path, boxes=boxes)
        seconds += time.perf_counter() - start
    report = masklet.evaluate(truth, predictions, metrics=["jf"], partial=True)
    common.print_table(["Sequence", "J&F"], ([name, each["J&F"]] for name, each in report.by_video.items()))
    frames = sum(tracks.video.num_frames for tracks in predictions.values())
    figures = {name: report.overall[name] for name in ("J&F", "J", "F")}
    figures["frames a second"] = frames / seconds
    common.print_table(list(figures), [figures.values()])


if __name__ == "__main__":
    main()
