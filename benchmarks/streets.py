"""Score how well ids last among pedestrians: the presets, and ByteTrack and BoT-SORT on the same detector."""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

import masklet
from benchmarks import common
from benchmarks.recording import RecordedDetector
from masklet.config import PRESETS
from masklet.structures.boxes import box_ious
from masklet.structures.masks import Rle
from masklet.structures.tracks import NO_CLASS, MaskRow
from masklet.structures.video_info import VideoInfo
from masklet.video import open_video

_PEERS = {"ByteTrack": "ByteTrackTracker", "BoT-SORT": "BoTSORTTracker"}
_THRESHOLDS = (0.8, 0.9, 0.95, 0.97, 0.99)  # on the detector's own probability of a person
_TRUE_BOXES = "true-boxes"
_FIGURES = ("HOTA", "IDF1", "MOTA", "IDSW")


def recorded_detector(preset: str, recordings: Path) -> RecordedDetector:
    return RecordedDetector(masklet.Pipeline(preset=preset, device="cpu").components.detector, recordings)


def track_boxes(
    peer: str, video: Path, detector: masklet.Detector, thresholds: Collection[float] = _THRESHOLDS
) -> dict[float, masklet.Tracks]:
    """Run a box tracker with its default settings on every frame, once for each threshold."""
    import supervision
    import trackers

    times = [frame.time for frame in open_video(video).frames()]
    frame_rate = 1 / float(np.median(np.diff(times)))
    instances = {
        threshold: getattr(trackers, _PEERS[peer])(frame_rate=frame_rate) for threshold in thresholds
    }
    rows: dict[float, list[MaskRow]] = {threshold: [] for threshold in thresholds}
    for frame in open_video(video).frames():
        found = detector(frame.image)
        scores = found.class_scores[:, list(detector.labels).index("person")]
        image = (
            {"frame": frame.image[..., ::-1].copy()} if peer == "BoT-SORT" else {}
        )  # for the camera's motion
        for threshold, tracker in instances.items():
            kept = scores >= threshold
            tracked = tracker.update(
                supervision.Detections(found.boxes[kept], confidence=scores[kept]), **image
            )
            for id, box in zip(tracked.tracker_id, tracked.xyxy.tolist(), strict=True):
                if id >= 0:
                    rows[threshold].append(_row(frame.index, int(id), box))
    return {threshold: _box_tracks(video.stem, len(times), own) for threshold, own in rows.items()}


def without_unlabelled(truth: masklet.Tracks, predicted: masklet.Tracks) -> masklet.Tracks:
    """Drop the unmatched boxes that are shorter than 95% of the true ones: distant people have no label."""
    frames = list(truth.frames())
    scored = np.vstack([frame.exact_boxes[np.array(frame.scores) != 0] for frame in frames])
    min_height = np.percentile(scored[:, 3] - scored[:, 1], 5)
    rows = []
    for frame in predicted.frames():
        boxes = frame.exact_boxes
        kept = boxes[:, 3] - boxes[:, 1] >= min_height
        if frame.index < len(frames):
            true = frames[frame.index]
            ious = box_ious(boxes, true.exact_boxes[np.array(true.scores) != 0])
            matches = linear_sum_assignment(ious * (ious >= 0.5), maximize=True)
            kept[matches[0][ious[matches] >= 0.5]] = True
        rows += [_row(frame.index, frame.ids[i], boxes[i].tolist()) for i in np.flatnonzero(kept)]
    return _box_tracks(predicted.video.name, predicted.video.num_frames, rows)


def score(data: Path, predictions: Mapping[str, masklet.Tracks], names: Collection[str]) -> masklet.Report:
    truths = {name: masklet.load(data / "streets/truth" / f"{name}.txt") for name in names}
    kept = {name: without_unlabelled(truth, predictions[name]) for name, truth in truths.items()}
    return masklet.evaluate(truths, kept)


def _row(frame: int, id: int, box: list[float]) -> MaskRow:
    return MaskRow(frame, id, Rle.empty(1, 1), box=tuple(box))


def _box_tracks(name: str, num_frames: int, rows: list[MaskRow]) -> masklet.Tracks:
    frames: dict[int, list[int]] = {}
    for row in rows:
        frames.setdefault(row.track or 0, []).append(row.frame)
    tracks = [
        masklet.Track(id, NO_CLASS, 1, min(own), max(own), len(own), {}, {}) for id, own in frames.items()
    ]
    video = VideoInfo(name, 0, 0, np.arange(num_frames, dtype=float), open_ended=True, boxes_only=True)
    return masklet.Tracks.from_rows(video, [NO_CLASS], tracks, rows)


def _true_detections(data: Path, name: str, folder: Path) -> Path:
    """Write a sequence's scored boxes as a `det.txt`, without their ids."""
    rows = np.loadtxt(data / "streets/truth" / f"{name}.txt", delimiter=",", usecols=range(7))
    rows[:, 1] = -1
    np.savetxt(path := folder / "det.txt", rows[rows[:, 6] == 1], "%g", ",")
    return path


def _table_row(method: str, data: Path, predictions: Mapping[str, masklet.Tracks]) -> list[object]:
    report, held_out = (
        score(data, predictions, predictions),
        score(data, predictions, common.HELD_OUT["streets"]).overall,
    )
    by_video = [report.by_video[name]["IDF1"] for name in predictions]
    return [
        method,
        *(report.overall[name] for name in _FIGURES),
        held_out["HOTA"],
        held_out["IDF1"],
        *by_video,
    ]


def main() -> None:
    parser, methods = common.parser(__doc__), [*_PEERS, "unovost", *PRESETS, _TRUE_BOXES]
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--recordings", type=Path, help="a folder in which to keep the detector's outputs")
    options = parser.parse_args()
    videos, rows = common.videos(options.data, "streets"), []
    with tempfile.TemporaryDirectory() as scratch:
        for method in options.methods:
            preset = method if method in PRESETS else masklet.Settings.preset
            detector = recorded_detector(preset, options.recordings or Path(scratch))
            if method == _TRUE_BOXES:
                pipeline = masklet.Pipeline(classes=["person"], device="cpu")
                predictions = {
                    name: pipeline.run(path, detections=_true_detections(options.data, name, Path(scratch)))
                    for name, path in videos.items()
                }
            elif method not in _PEERS:
                tracker = "unovost" if method == "unovost" else "memory"
                pipeline = masklet.Pipeline(
                    preset=preset, tracker=tracker, classes=["person"], detector=detector, device="cpu"
                )
                predictions = {name: pipeline.run(path) for name, path in videos.items()}
            else:
                runs = {name: track_boxes(method, path, detector) for name, path in videos.items()}
                sweep = {each: {name: runs[name][each] for name in videos} for each in _THRESHOLDS}
                best = max(sweep, key=lambda each: score(options.data, sweep[each], videos).overall["IDF1"])
                method, predictions = f"{method} above {best}", sweep[best]
            rows.append(_table_row(method, options.data, predictions))
    print(common.processor(), end="\n\n")
    common.print_table(
        ("", *_FIGURES, "HOTA held out", "IDF1 held out", *(f"IDF1 {name}" for name in videos)), rows
    )


if __name__ == "__main__":
    main()
