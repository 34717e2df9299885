"""Time YOLO26's segmenters and BoT-SORT beside the presets, and plot IDF1 on `streets` against speed."""

import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import common, presets, streets
from masklet.config import PRESETS
from masklet.utils.telemetry import import_openvino

_YOLO_INPUT = 1, 3, 384, 640
_YOLO_RUNS = 100
_BOT_SORT_THRESHOLD = 0.97  # its best in `benchmarks.streets`

Points = dict[str, tuple[float, float]]
"""Each method's milliseconds a frame and IDF1."""


def yolo_milliseconds(scale: str, settings: str) -> float:
    """Time one network alone, with random weights, in the precision that OpenVINO takes by default."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=settings)  # no usage reports
    import torch
    from ultralytics.nn.tasks import SegmentationModel

    model = SegmentationModel(f"yolo26{scale}-seg.yaml", verbose=False).eval().fuse(verbose=False)
    model.model[-1].export, model.model[-1].format = True, "openvino"
    openvino, image = import_openvino(), torch.rand(_YOLO_INPUT)
    with torch.no_grad():
        model(image)  # which lays out its anchors
        traced = torch.jit.trace(model, image, check_trace=False)
    compiled = openvino.compile_model(openvino.convert_model(traced, input=[_YOLO_INPUT]), "CPU")
    times = []
    for _ in range(_YOLO_RUNS):
        start = time.perf_counter()
        compiled(image.numpy())
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def bot_sort(data: Path) -> tuple[float, float]:
    """Return the milliseconds a frame and the IDF1 of BoT-SORT on the default detector's boxes."""
    detector = common.warm_pipeline("balanced").components.detector
    track = partial(streets.track_boxes, "BoT-SORT", detector=detector, thresholds=[_BOT_SORT_THRESHOLD])
    start = time.perf_counter()
    found = {name: track(path)[_BOT_SORT_THRESHOLD] for name, path in common.videos(data, "streets").items()}
    frames = sum(tracks.video.num_frames for tracks in found.values())
    return 1000 * (time.perf_counter() - start) / frames, streets.score(data, found, found).overall["IDF1"]


def plot(path: Path, points: Points, yolo: dict[str, float]) -> None:
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.semilogx(*zip(*(points[preset] for preset in PRESETS), strict=True), "o-", color="tab:blue")
    axes.semilogx(*points["BoT-SORT"], "s", color="grey")
    for name, point in points.items():
        axes.annotate(name, point, (-4, 6), textcoords="offset points", ha="right")
    for name, milliseconds in yolo.items():
        axes.axvline(milliseconds, color="grey", linestyle=":", zorder=0)
        place = {"transform": axes.get_xaxis_transform(), "ha": "center"}
        axes.text(milliseconds, 1.02, f"{name}\nIDF1 unmeasured", color="grey", size=8, **place)
    axes.set_xticks([10, 20, 50, 100, 200])
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.margins(0.1, 0.2)
    axes.set(xlabel="milliseconds a frame of street scenes, on two cores", ylabel="IDF1")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--plot", type=Path, default=Path("docs/peers.png"))
    parser.add_argument("--against", type=Path, help="the src folder of another version, to run in turn")
    parser.add_argument("--keep", type=Path, help="a folder to leave the results in")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        figures = presets.measure(
            options.data, "streets", list(PRESETS), options.against, Path(options.keep or scratch)
        )
        points = {preset: (figures[preset]["ms a frame"], figures[preset]["IDF1"]) for preset in PRESETS}
        with common.worker() as worker:
            yolo = {f"YOLO26{s}-seg": worker.submit(yolo_milliseconds, s, scratch).result() for s in "nsm"}
            points["BoT-SORT"] = worker.submit(bot_sort, options.data).result()
    rows = [(name, milliseconds, "unmeasured") for name, milliseconds in yolo.items()]
    common.print_table(
        ("", "ms a frame", "IDF1"), [*rows, *((name, *point) for name, point in points.items())]
    )
    plot(options.plot, points, yolo)


if __name__ == "__main__":
    main()
