"""Plot accuracy against speed for the presets, the stock baseline with ByteTrack, and SAM 2.1 on video."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import masklet
from benchmarks import common, stock
from masklet.config import PRESETS
from masklet.settings import DEFAULT_SEGMENTER
from masklet.structures.builder import TrackBuilder, build_tracks
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.structures.tracks import NO_CLASS
from masklet.video import open_video

CLIPS = ("hike", "dog-agility", "soccerball", "crossing-1")  # slow, quick, small, and three that cross

FrameMasks = Iterator[tuple[int, int, NDArray[np.bool_]]]
"""A method's output, as (frame, track id, mask)."""


def bytetrack(images: Sequence[RgbImage]) -> FrameMasks:
    """Track the stock detections with default settings, under which a track has no id in its first frame."""
    import supervision
    import trackers

    tracker = trackers.ByteTrackTracker()
    for frame, image in enumerate(images):
        found = stock.detect(image)
        masks = stock.segment(image, found["boxes"])
        tracked = tracker.update(supervision.Detections(found["boxes"], masks, found["scores"]))
        for id, mask in zip(tracked.tracker_id, tracked.mask if len(tracked) else (), strict=True):
            if id >= 0:
                yield frame, int(id), mask


@cache
def _sam_video() -> tuple[Any, Any]:
    import transformers

    kinds = transformers.Sam2VideoProcessor, transformers.Sam2VideoModel
    return tuple(kind.from_pretrained(DEFAULT_SEGMENTER) for kind in kinds)


def sam_video(images: Sequence[RgbImage]) -> FrameMasks:
    """Follow only the first frame's detections above 0.9, since each object adds to every frame's cost."""
    found = stock.detect(images[0])
    boxes = found["boxes"][found["scores"] > 0.9].tolist()
    if not boxes:
        return
    processor, model = _sam_video()
    session = processor.init_video_session(video=np.stack(images))
    processor.add_inputs_to_inference_session(session, 0, list(range(len(boxes))), input_boxes=[boxes])
    for output in model.propagate_in_video_iterator(session, start_frame_idx=0):
        (masks,) = processor.post_process_masks([output.pred_masks], [images[0].shape[:2]])
        yield from ((output.frame_idx, id, mask[0].numpy()) for id, mask in enumerate(masks))


PEERS: dict[str, Callable[[Sequence[RgbImage]], FrameMasks]] = {
    "stock + ByteTrack": bytetrack,
    "SAM 2.1 video": sam_video,
}


def _track(method: str, images: Sequence[RgbImage], truth: masklet.Tracks) -> masklet.Tracks:
    if method in PRESETS:
        return common.warm_pipeline(method).run(images, name=truth.video.name)
    builders: dict[int, TrackBuilder] = {}
    for frame, id, pixels in PEERS[method](images):
        if pixels.any():
            builders.setdefault(id, TrackBuilder(id + 1, {NO_CLASS: 1.0})).add(
                frame, Mask.from_array(pixels).encode()
            )
    return build_tracks(truth.video, [NO_CLASS], builders.values())


def measure(method: str, data: Path, clips: Sequence[str], frames: int) -> tuple[float, dict[str, float]]:
    """Return the frame rate, without loading or decoding, and J&F by clip and overall."""
    truths, seconds = {}, 0.0
    if method in PRESETS:
        common.warm_pipeline(method)
    else:
        stock.detect(np.zeros((480, 854, 3), np.uint8))
        _sam_video()
    with tempfile.TemporaryDirectory() as scratch:
        for clip in clips:
            name = "crossings" if clip.startswith("crossing") else "davis"
            video = open_video(common.videos(data, name)[clip])
            images = [frame.image.copy() for frame in islice(video.frames(), frames)]
            truths[clip] = masklet.load(data / name / "truth" / clip).sample(range(len(images)))
            start = time.perf_counter()
            tracks = _track(method, images, truths[clip])
            seconds += time.perf_counter() - start
            masklet.export(tracks, scratch, "davis", overwrite=True)
        report = masklet.evaluate(truths, scratch, metrics=["jf"])
    figures = {clip: report.by_video[clip]["J&F"] for clip in clips} | {"All": report.overall["J&F"]}
    return sum(truth.video.num_frames for truth in truths.values()) / seconds, figures


def plot(path: Path, points: dict[str, tuple[float, float]]) -> None:
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    ours = [points[preset] for preset in PRESETS]
    axes.semilogx(*zip(*ours, strict=True), "o-", color="tab:blue")
    axes.semilogx(*zip(*(points[peer] for peer in PEERS), strict=True), "s", color="grey")
    for name, point in points.items():
        axes.annotate(
            f"masklet {name}" if name in PRESETS else name, point, (4, 6), textcoords="offset points"
        )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.1, 0.2)
    axes.set_xlim(right=4 * max(rate for rate, _ in ours))
    axes.set(xlabel="frames a second on two cores", ylabel="J&F")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--clips", nargs="+", default=CLIPS, help="of davis or crossings")
    parser.add_argument("--frames", type=int, default=24, help="how many of each clip's first frames")
    parser.add_argument("--plot", type=Path, default=Path("docs/peers.png"))
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    results = {}
    for method in (*PEERS, *PRESETS):
        with common.worker() as worker:
            job = worker.submit(measure, method, options.data, options.clips, options.frames)
            results[method] = job.result()
    rows = ((name, f"{rate:.2f}", *figures.values()) for name, (rate, figures) in results.items())
    common.print_table(("J&F", "Frames a second", *options.clips, "All"), rows)
    plot(options.plot, {name: (rate, figures["All"]) for name, (rate, figures) in results.items()})


if __name__ == "__main__":
    main()
