"""Measure each preset's accuracy, speed and peak memory, beside the stock baseline on the same clips."""

import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np

import masklet
from benchmarks import common, meter, stock
from masklet.models import ImageNetClassifier, ReidEmbedder
from masklet.settings import PRESETS

SETS = ("davis", "crossings", "six-people")


class MeteredPipeline:
    """A warm CPU pipeline whose models record their calls. `preset` may have a size, as in balanced:640."""

    def __init__(self, preset: str) -> None:
        settings = common.preset_settings(preset)
        models = masklet.Pipeline(settings, device="cpu").components
        common.warm_up(models.detector, models.segmenter)
        self._detector = meter.MeteredDetector(models.detector)
        self._segmenter = meter.MeteredSegmenter(models.segmenter)
        self._classifier = meter.MeteredCropModel(ImageNetClassifier())
        self._reid = meter.MeteredCropModel(ReidEmbedder())
        self._pipeline = masklet.Pipeline(
            settings,
            device="cpu",
            detector=self._detector,
            segmenter=self._segmenter,
            classifier=self._classifier,
            reid=self._reid,
        )
        self._pipeline.load()

    def timed_run(self, path: Path, output: Path) -> float:
        """Run on a video, and return the seconds from decoding to the store and its tables."""
        start = time.perf_counter()
        self._pipeline.run(path, output, overlay=False, overwrite=True)
        return time.perf_counter() - start

    def seconds_by_model(self) -> dict[str, float]:
        """Return the time that each model's calls so far take with the processor to themselves."""
        return {
            "Detector": self._detector.seconds(),
            "SAM's encoder": self._segmenter.encoder_seconds(),
            "SAM's decoder": self._segmenter.decoder_seconds(),
            "Classifier": self._classifier.seconds(),
            "Re-identification": self._reid.seconds(),
        }


# Each worker process keeps its pipeline between the jobs that follow.
_pipeline_of = cache(MeteredPipeline)


def timed_run(preset: str, path: Path, output: Path) -> float:
    return _pipeline_of(preset).timed_run(path, output)


def seconds_by_model(preset: str) -> dict[str, float]:
    return _pipeline_of(preset).seconds_by_model()


def accuracy(data: Path, name: str, results: Path) -> tuple[str, dict[str, float]]:
    """Return a line of figures, and each video's J&F."""
    if name == "six-people":
        people = [track for track in masklet.load(results) if track.label == "person"]
        return f"{len(people)} people: " + ", ".join(f"{t.first_frame}-{t.last_frame}" for t in people), {}
    masklet.export(results, capped := results.with_suffix(".davis"), "davis", overwrite=True)
    report = masklet.evaluate(data / name / "truth", capped, metrics=["jf"])
    figures = {figure: report.overall[figure] for figure in ("J&F", "J&F_in_view")}
    if name == "crossings":
        tracking = masklet.evaluate(data / name / "instances.json", results, metrics=["hota", "clear"])
        figures |= {figure: tracking.overall[figure] for figure in ("HOTA", "IDSW")}
    line = ", ".join(f"{figure} {round(value, 1)}" for figure, value in figures.items())
    return line, {video: figures["J&F"] for video, figures in report.by_video.items()}


def measure(data: Path, name: str, presets: list[str], output: Path) -> None:
    """Print the tables for one dataset.

    The methods take turns on each video, so that a slow spell of the machine falls on them all.
    """
    videos = common.videos(data, name)
    seconds = dict.fromkeys([*presets, "stock"], 0.0)
    samples, frames = max(1, 6 // len(videos)), 0
    with ExitStack() as stack:
        workers = {method: stack.enter_context(common.worker()) for method in seconds}
        workers["stock"].submit(stock.seconds_a_frame, next(iter(videos.values())), [0]).result()  # warm-up
        for video, path in videos.items():
            for preset in presets:
                seconds[preset] += workers[preset].submit(timed_run, preset, path, output / preset).result()
            length = masklet.load(output / presets[0] / video).video.num_frames
            sample = np.linspace(0, length, 2 * samples + 1, dtype=int)[1::2].tolist()
            seconds["stock"] += length * workers["stock"].submit(stock.seconds_a_frame, path, sample).result()
            frames += length
        memory = {preset: workers[preset].submit(common.peak_gigabytes).result() for preset in presets}
        spent = {preset: workers[preset].submit(seconds_by_model, preset).result() for preset in presets}

    print(f"{name}: {frames} frames; the stock baseline takes {seconds['stock'] / frames:.2f} s a frame\n")
    lines, by_video = zip(*(accuracy(data, name, output / preset) for preset in presets), strict=True)
    rows = (
        (p, round(1000 * seconds[p] / frames), seconds["stock"] / seconds[p], f"{memory[p]:.2f}", line)
        for p, line in zip(presets, lines, strict=True)
    )
    common.print_table(("Preset", "ms a frame", "× stock", "Peak GB", "Accuracy"), rows)
    for preset, parts in spent.items():
        parts["The rest"] = seconds[preset] - sum(parts.values())
    common.print_table(
        ("ms a frame", *spent[presets[0]]),
        ((preset, *(round(1000 * part / frames) for part in spent[preset].values())) for preset in presets),
    )
    if by_video[0]:
        common.print_table(("J&F", *presets), ((video, *(jf[video] for jf in by_video)) for video in videos))


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--presets", nargs="+", default=list(PRESETS), help="such as fast or balanced:640")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--keep", type=Path, help="a folder to leave the results in")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.sets:
            measure(options.data, name, options.presets, Path(options.keep or scratch, name))


if __name__ == "__main__":
    main()
