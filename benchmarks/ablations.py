"""Measure AP on `crossings`, and repeat the three ablations of the 2019 winner's Figure 1."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import masklet
from benchmarks import common, finetuning
from masklet.linking import TrackletFeatures, link_by_appearance
from masklet.linking.building import link_and_label
from masklet.models import MaskCandidate, Sam2, Segmenter, choose_device
from masklet.store import Store
from masklet.structures.arrays import FloatArray
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.structures.tracks import MaskRow, Tracks
from masklet.utils.outputs import STORE_NAME
from masklet.video import open_video

SETTINGS = masklet.Settings(tracker="unovost", vocabulary="ytvis2019")
WEIGHTS = np.linspace(0, 1, 11)
THRESHOLDS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 0.2, 0.4, 0.6, 0.8)


class FilledBoxSegmenter:
    """A `Segmenter` whose mask for a box is all of the box's pixels."""

    identity = "filled boxes"

    def encode(self, image: RgbImage, boxes: FloatArray) -> "FilledBoxEmbedding":
        return FilledBoxEmbedding((image.shape[0], image.shape[1]))


class FilledBoxEmbedding:
    """The `ImageEmbedding` of `FilledBoxSegmenter`, which needs only the image's height and width."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape = shape

    def segment(self, boxes: FloatArray) -> Iterator[list[MaskCandidate]]:
        for x0, y0, x1, y1 in np.rint(boxes).astype(int).tolist():
            yield [
                MaskCandidate(Mask.from_patch(np.ones((y1 - y0, x1 - x0), bool), x0, y0, self._shape), 1.0)
            ]


def ap(truth: Mapping[str, Tracks], predictions: Mapping[str, Tracks]) -> float:
    return masklet.evaluate(truth, predictions, metrics=["ap"]).overall["AP"]


def rescored(
    pipeline: masklet.Pipeline,
    folder: Path,
    weight: float = 0.5,
    threshold: float = 1e-4,
    label_only: bool = False,
) -> Tracks:
    """Score a stored result's tracks anew from their tracklets' features.

    `weight` is the classifier's, and a class is submitted if its score is above `threshold`. With
    `label_only`, no class but a track's label is.
    """
    store, settings = Store.open(folder / STORE_NAME), pipeline.settings
    stored = store.tracks()
    all_features = {tracklet: TrackletFeatures.from_bytes(data) for tracklet, data in store.all_features()}
    length = stored.video.num_frames
    linked, _ = link_and_label(
        all_features,
        pipeline.components.vocabulary(settings),
        stored.classes,
        settings.min_confidence,
        partial(link_by_appearance, remember=settings.remember),
        length,
        classifier_weight=weight,
    )
    tracks = []
    for track in linked:
        share = stored[track.id].num_frames / length
        listed = {label: share * score for label, score in track.scores.items() if share * score > threshold}
        if label_only:
            listed = {label: score for label, score in listed.items() if label == track.label}
        tracks.append(replace(stored[track.id], benchmark_scores=listed))

    def read(start: int, stop: int) -> Iterator[MaskRow]:
        for frame in stored.frames(start, stop):
            yield from (MaskRow(frame.index, *pair) for pair in zip(frame.ids, frame.masks, strict=True))

    return Tracks(stored.video, stored.classes, tracks, read)


def segmenters(tuned: Path) -> Iterator[tuple[str, Segmenter]]:
    """Yield the segmenters to compare, by name. `tuned` is the folder of a fine-tuned SAM 2."""
    device = choose_device()
    yield "filled box", FilledBoxSegmenter()
    yield "SAM 512", Sam2(size=512, device=device)
    yield "tuned 512", Sam2(tuned, size=512, device=device)
    yield "SAM 1024", Sam2(size=1024, device=device)


def ap_with_segmenter(
    segmenter: Segmenter, videos: Mapping[str, Path], truth: Mapping[str, Tracks], every: int
) -> float:
    """Return the AP on every Nth frame of the videos."""
    truth = {name: tracks.sample(range(0, tracks.video.num_frames, every)) for name, tracks in truth.items()}
    pipeline = masklet.Pipeline(SETTINGS, segmenter=segmenter)
    predictions = {}
    for name, path in videos.items():
        images = [frame.image for frame in open_video(path).frames()][::every]
        predictions[name] = pipeline.run(images, name=name, fps=24 / every)
    return ap(truth, predictions)


def plot(
    path: Path, weights: dict[str, list[float]], thresholds: list[float], masks: dict[str, float]
) -> None:
    figure = Figure((10, 3), layout="constrained")
    left, middle, right = figure.subplots(1, 3, sharey=True)
    for (name, values), style in zip(weights.items(), ("o-", "s--"), strict=True):
        left.plot(WEIGHTS, values, style, color="tab:blue", markersize=4, label=name)
    left.set(xlabel="weight of the classifier", ylabel="AP on crossings", ylim=(0, 100))
    middle.semilogx(THRESHOLDS, thresholds, "o-", color="goldenrod")
    middle.set(xlabel="least score that is submitted")
    names = [name.replace(" ", "\n") for name in masks]
    right.bar_label(right.bar(names, list(masks.values()), color="tab:red"), fmt="%.1f")
    right.set(xlabel="source of the masks")
    for axes, default in ((left, 0.5), (middle, 1e-4)):
        axes.axvline(default, color="grey", linestyle=":", label="default")
        axes.legend(frameon=False, loc="lower left")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--plot", type=Path, default=Path("docs/ablations.png"))
    parser.add_argument("--every", type=int, default=3, help="compare the masks' sources on every Nth frame")
    parser.add_argument("--keep", type=Path, help="the folder that benchmarks.finetuning kept its models in")
    options = parser.parse_args()
    annotations, videos = options.data / "crossings/instances.json", common.videos(options.data, "crossings")
    truth, pipeline = dict(masklet.load_all(annotations)), masklet.Pipeline(SETTINGS)
    with tempfile.TemporaryDirectory() as scratch:
        for path in videos.values():
            pipeline.run(path, scratch, overlay=False)
        masklet.export(scratch, submission := Path(scratch, "results.zip"), "ytvis", like=annotations)
        print(masklet.evaluate(annotations, submission, metrics=["ap"]), end="\n\n", flush=True)

        def varied(**change: Any) -> float:
            return ap(truth, {name: rescored(pipeline, Path(scratch, name), **change) for name in videos})

        weights = {
            name: [varied(weight=weight, label_only=only) for weight in WEIGHTS]
            for name, only in (("every class submitted", False), ("only its label", True))
        }
        thresholds = [varied(threshold=threshold) for threshold in THRESHOLDS]
    common.print_table(
        ["Classifier's weight", *WEIGHTS], ([name, *values] for name, values in weights.items())
    )
    common.print_table(["Threshold", *(f"{value:g}" for value in THRESHOLDS)], [["AP", *thresholds]])
    with tempfile.TemporaryDirectory() as scratch:
        tuned = finetuning.tune("segmenter", options.data, options.keep or Path(scratch))
        masks = {
            name: ap_with_segmenter(segmenter, videos, truth, options.every)
            for name, segmenter in segmenters(tuned.folder)
        }
    common.print_table(["Masks", *masks], [["AP", *masks.values()]])
    plot(options.plot, weights, thresholds, masks)


if __name__ == "__main__":
    main()
