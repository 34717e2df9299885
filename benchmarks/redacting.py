"""Measure how much of the people of `crossings` `redact` hides, and how much else."""

import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import masklet
from benchmarks import common
from masklet.redaction.coverage import FrameMasks, hidden_pixels
from masklet.redaction.detection import PerFrameDetector
from masklet.structures.arrays import BoolArray
from masklet.structures.frames import Window
from masklet.video import open_video


class FrameCounts(NamedTuple):
    """The numbers of pixels in one frame."""

    total: int
    hidden: int
    person: int
    hidden_person: int


def hidden_masks(path: Path, detector: PerFrameDetector, shape: tuple[int, int]) -> Iterator[BoolArray]:
    """Yield the pixels that `redact` hides in each frame, from the parts that it is made of.

    They can't be read off the redacted video, where dark clothes could pass for the fill.
    """
    video = open_video(path)

    def detections() -> Iterator[FrameMasks]:
        for frame in video.frames():
            tracklets, _ = detector.track(Window([frame], shot=0, before=None), None, lambda: None)
            yield FrameMasks([observation.mask for (observation,) in tracklets.values()], spared=[])

    return hidden_pixels(video.frames(), detections(), shape)


def count_pixels(path: Path, truth: masklet.Tracks, detector: PerFrameDetector) -> Iterator[FrameCounts]:
    people = truth.select([track.id for track in truth if track.label == "person"])
    shape = truth.video.height, truth.video.width
    for frame, hidden in zip(people.frames(), hidden_masks(path, detector, shape), strict=True):
        person = np.zeros(shape, bool)
        for mask in frame.masks:
            person |= mask.to_array()
        yield FrameCounts(hidden.size, int(hidden.sum()), int(person.sum()), int((person & hidden).sum()))


def figures(counts: Sequence[FrameCounts]) -> list[object]:
    """Return in percent the recall, the worst frame's recall, the people's share and the hidden share."""
    total, hidden, person, hidden_person = np.array(counts).T
    recalls = ["", ""]
    if (in_view := person > 0).any():
        worst = (hidden_person[in_view] / person[in_view]).min()
        recalls = [f"{100 * hidden_person.sum() / person.sum():.2f}", f"{100 * worst:.2f}"]
    return [*recalls, 100 * person.sum() / total.sum(), 100 * hidden.sum() / total.sum()]


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the redacted videos")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    truth = masklet.load_all(options.data / "crossings/instances.json")
    models = masklet.Pipeline(preset="accurate", device="cpu").components  # `redact`'s, up to 448 rows
    detector = PerFrameDetector(models.detector, models.segmenter, ["person"])
    rows, all_counts, total_seconds = [], [], 0.0
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in common.videos(options.data, "crossings").items():
            output = Path(options.keep or scratch, f"{name}.mp4")
            start = time.perf_counter()
            redacted = masklet.redact(path, output, device="cpu", overwrite=True)
            seconds = time.perf_counter() - start
            counts = list(count_pixels(path, truth[name], detector))
            covered = 100 * np.mean([frame.hidden / frame.total for frame in counts])
            if not math.isclose(covered, redacted.covered):
                raise RuntimeError(f"{name}: `redact` hid {redacted.covered}%, but its parts hide {covered}%")
            rows.append([name, *figures(counts), seconds / len(counts)])
            all_counts += counts
            total_seconds += seconds
    rows.append(["all", *figures(all_counts), total_seconds / len(all_counts)])
    header = "Person pixels hidden (%)", "In the worst frame", "People's share of the frame", "Share hidden"
    common.print_table(["Clip", *header, "Seconds a frame"], rows)


if __name__ == "__main__":
    main()
