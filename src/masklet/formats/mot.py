"""Read and write MOTChallenge text: a file for each video, with lines of `frame,id,left,top,width,height,…`.

Frames and pixels count from 1. The seventh column is a result's confidence, or in ground truth 0 for a box
that is not scored. Ground truth since MOT16 has nine columns, of which the eighth is the class.
"""

from pathlib import Path
from typing import NamedTuple

from masklet.formats import reading
from masklet.formats.writing import Job
from masklet.structures.builder import default_timestamps
from masklet.structures.masks import Rle
from masklet.structures.tracks import NO_CLASS, MaskRow, Track, Tracks
from masklet.structures.video_info import VideoInfo
from masklet.utils.parsing import error_context

TRUTH_FILE = "gt/gt.txt"
"""Where a sequence's folder has its ground truth."""
CLASS_FILE = "labels.txt"
"""The file in which CVAT names the classes, one a line, beside the ground truth."""

_CLASSES = (
    *("pedestrian", "person on vehicle", "car", "bicycle", "motorbike", "non-motorized vehicle"),
    *(
        "static person",
        "distractor",
        "occluder",
        "occluder on the ground",
        "occluder full",
        "reflection",
        "crowd",
    ),
)
_MIN_COLUMNS = 6
COLUMNS_WITH_CLASS = 9
_MIN_CONFIDENCE = 0.001  # 0 would mean that a box is not scored, were the file used as ground truth


class _Line(NamedTuple):
    row: MaskRow
    class_id: int | None


def is_mot(text: str) -> bool:
    """Return whether text is MOTChallenge's rather than MOTS, which has six fields and never a comma."""
    first_line = text.lstrip().partition("\n")[0]
    return "," in first_line or len(first_line.split()) > _MIN_COLUMNS


def parse(text: str, path: Path) -> Tracks:
    """Read the text of a file into tracks that have boxes alone."""
    names = class_names(path)
    with error_context(path):
        lines_by_track = _parse_lines(text)
        lines = [line for own in lines_by_track.values() for line in own.values()]
        times = default_timestamps(max((line.row.frame + 1 for line in lines), default=0))
    has_classes = all(line.class_id for line in lines)
    tracks = []
    for id, own in lines_by_track.items():
        class_id = next(iter(own.values())).class_id if has_classes else None
        label = names.get(class_id, f"class {class_id}") if class_id else NO_CLASS
        is_unscored = not any(line.row.score for line in own.values())
        scores = {label: 1.0}
        tracks.append(Track(id, label, 1.0, min(own), max(own), len(own), scores, scores, crowd=is_unscored))
    name = path.resolve().parent.parent.name if path.match(TRUTH_FILE) else path.stem
    video = VideoInfo(name, 0, 0, times, open_ended=True, boxes_only=True)
    classes = list(dict.fromkeys(track.label for track in tracks))
    return Tracks.from_rows(video, classes, tracks, (line.row for line in lines))


def class_names(path: Path) -> dict[int, str]:
    """Return the name of each class id in a file: from the listing beside it, or else MOTChallenge's."""
    listing = path.with_name(CLASS_FILE)
    if not listing.exists():
        return dict(enumerate(_CLASSES, 1))
    with error_context(listing):
        return dict(enumerate(map(str.strip, listing.read_text(encoding="utf-8-sig").splitlines()), 1))


def _parse_lines(text: str) -> dict[int, dict[int, _Line]]:
    """Return the lines by track id, and then by frame index."""
    lines: dict[int, dict[int, _Line]] = {}
    no_mask = Rle.empty(1, 1)
    for position, line in enumerate(text.splitlines(), 1):
        if not (fields := line.replace(",", " ").split()):
            continue
        with error_context(f"line {position}"):
            try:
                frame, id, left, top, width, height, *rest = map(reading.number, fields)
            except ValueError:
                raise ValueError("expected numbers, as `frame,id,left,top,width,height,confidence`") from None
            if frame < 1 or frame % 1:
                raise ValueError(f"there is no frame {frame:g}: they count from 1")
            if id < 0 or id % 1:
                raise ValueError(f"its id is {id:g}, so the file holds detections and not tracks")
            if min(width, height) < 0:
                raise ValueError(f"its box has a size of {width:g}×{height:g}")
            index, own = int(frame) - 1, lines.setdefault(int(id), {})
            if index in own:
                raise ValueError(f"id {id:g} is in frame {frame:g} twice")
            box = left - 1, top - 1, left - 1 + width, top - 1 + height
            has_class = len(fields) == COLUMNS_WITH_CLASS and rest[1] >= 1
            row = MaskRow(index, int(id), no_mask, rest[0] if rest else 1.0, box=box)
            own[index] = _Line(row, int(rest[1]) if has_class else None)
    return lines


def write(job: Job) -> None:
    """Write a text file for each video, in the ten columns of a submission, which has no classes."""
    for tracks in job.videos:
        video = tracks.video
        with job.path_for(video, ".txt").open("w", encoding="ascii") as file:
            for frame in tracks.frames():
                boxes = frame.exact_boxes.tolist()
                for track, score, (x0, y0, x1, y1) in zip(frame.tracks, frame.scores, boxes, strict=True):
                    if video.boxes_only or not track.crowd:
                        confidence = score if video.boxes_only else max(track.confidence, _MIN_CONFIDENCE)
                        box = ",".join(f"{value:.10g}" for value in (x0 + 1, y0 + 1, x1 - x0, y1 - y0))
                        file.write(f"{frame.number + 1},{track.id},{box},{confidence:.4g},-1,-1,-1\n")
        job.write_images(video, "images")
