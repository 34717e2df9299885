"""Compare each metric's time and memory with `trackeval`'s, from the same files to the same figure."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import masklet
from benchmarks import common
from masklet.structures.builder import TrackBuilder, build_tracks, default_timestamps
from masklet.structures.masks import Mask
from masklet.structures.tracks import Tracks
from masklet.structures.video_info import VideoInfo
from masklet.vocabulary import VOCABULARIES
from tests.builders import perturbed

HEADLINES = {"ap": "AP", "jf": "J&F", "hota": "HOTA", "clear": "sMOTSA"}
CLASSES = VOCABULARIES["ytvis2019"]


def validation_set(data: Path) -> Iterator[tuple[Tracks, Tracks]]:
    """Yield the ground truth and the predictions of a synthetic validation set as large as YouTube-VIS's.

    It has 300 videos of 28 frames at 720p, made of the shapes in `crossings`. A video has two objects and ten
    predicted tracks, each under one class.
    """
    random, shapes = np.random.default_rng(0), []
    for tracks in masklet.load_all(data / "crossings").values():
        for by_frame in tracks.masks_by_track().values():
            masks = [mask.to_array().view(np.uint8) for mask in by_frame.values()]
            shapes.append([Mask.from_array(cv2.resize(mask, (1280, 720))).encode() for mask in masks[:28]])
    for number in range(300):
        names = [f"{frame:05d}.jpg" for frame in range(28)]
        video = VideoInfo(f"{number:010x}", 720, 1280, default_timestamps(28), names)
        builders = [
            TrackBuilder(None, {str(random.choice(CLASSES)): 1.0}, dict(enumerate(shapes[shape])))
            for shape in random.choice(len(shapes), 2, replace=False)
        ]
        truth, predictions = build_tracks(video, CLASSES, builders), []
        for prediction in (perturbed(truth, [number, attempt]) for attempt in range(5)):
            masks = prediction.masks_by_track()
            predictions += [TrackBuilder(None, dict(track.scores), masks[track.id]) for track in prediction]
        yield truth, build_tracks(video, CLASSES, predictions[:10])


def write_files(data: Path, root: Path) -> dict[str, int]:
    """Lay out every metric's files as `trackeval` wants them. Returns the lengths of the MOTS videos."""
    from tests import oracle

    truths, predictions = zip(*validation_set(data), strict=True)
    truth, results = oracle.ytvis_paths(root / "ap")
    masklet.export(truths, truth, "ytvis-annotations")
    masklet.export(predictions, results, "ytvis", like=truth)
    oracle.uncompress(truth)
    for metric, source, format in (("jf", "crossings/truth", "davis"), ("hota", "kitti-mots", "mots")):
        videos = list(masklet.load_all(data / source).values())
        masklet.export(videos, root / metric / "truth", format)
        masklet.export(map(perturbed, videos), root / metric / "runs/ours/data", format)
    (root / "clear").symlink_to(root / "hota")
    return {tracks.video.name: tracks.video.num_frames for tracks in videos}


def timed(who: str, metric: str, root: Path, lengths: dict[str, int]) -> tuple[float, float, float]:
    """Return the seconds without the imports, the peak gigabytes, and the figure."""
    from masklet.evaluation.pairing import evaluate
    from tests import oracle

    paths = oracle.ytvis_paths(root) if metric == "ap" else (root / "truth", root / "runs/ours/data")
    start = time.perf_counter()
    if who == "masklet":
        figures = evaluate(*paths, metrics=[metric]).overall
    elif metric in ("hota", "clear"):
        figures = oracle.mots(root, lengths, [metric])[None]
    else:
        figures = oracle.ytvis(root) if metric == "ap" else oracle.davis(root)
    return time.perf_counter() - start, common.peak_gigabytes(), figures[HEADLINES[metric]]


def main() -> None:
    data, rows = common.parser(__doc__).parse_args().data, []
    with tempfile.TemporaryDirectory() as scratch:
        lengths = write_files(data, Path(scratch))
        for metric, name in HEADLINES.items():
            best = []
            for who in ("masklet", "trackeval"):
                with common.worker() as worker:
                    runs: list[tuple[float, float, float]] = []
                    while len(runs) < 5 and sum(seconds for seconds, _, _ in runs) < 25:
                        runs.append(
                            worker.submit(timed, who, metric, Path(scratch, metric), lengths).result()
                        )
                best.append(min(runs))
            (ours, memory, figure), (theirs, their_memory, their_figure) = best
            times = f"{ours:.2f}", f"{theirs:.2f}", theirs / ours
            rows.append(
                (name, *times, f"{memory:.2f}", f"{their_memory:.2f}", f"{figure - their_figure:.0e}")
            )
    print(common.processor(), end="\n\n")
    header = (
        "Metric",
        "masklet (s)",
        "trackeval (s)",
        "× faster",
        "masklet (GB)",
        "trackeval (GB)",
        "Difference",
    )
    common.print_table(header, rows)


if __name__ == "__main__":
    main()
