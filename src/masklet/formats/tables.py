"""CSV: `tracks.csv` has a row for each object in each frame, and `objects.csv` one for each track."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from masklet.formats.writing import Job
from masklet.structures.tracks import Track, Tracks

_MASK_COLUMNS = "frame time track label confidence x0 y0 x1 y1 centroid_x centroid_y area origin score video"
_OBJECT_COLUMNS = (
    "track label confidence frames first_frame first_time first_x first_y "
    "last_frame last_time last_x last_y video"
)


def write(job: Job) -> None:
    write_masks(job.videos, job.path(job.name or "tracks.csv"))
    if not job.name:
        write_objects(job.videos, job.path("objects.csv"))


def write_masks(videos: Sequence[Tracks], path: Path) -> None:
    _write(path, _MASK_COLUMNS, (row for tracks in videos for row in _mask_rows(tracks)))


def write_objects(videos: Sequence[Tracks], path: Path) -> None:
    rows = (_object_row(tracks, track) for tracks in videos for track in tracks if track.num_frames)
    _write(path, _OBJECT_COLUMNS, rows)


def _mask_rows(tracks: Tracks) -> Iterator[list[object]]:
    for frame in tracks.frames():
        when = frame.number, round(frame.time, 6)
        for track, rle, score, origin in zip(
            frame.tracks, frame.masks, frame.scores, frame.origins, strict=True
        ):
            mask = rle.decode()
            where = *mask.box, *(round(value, 2) for value in mask.centroid), mask.area
            yield [*when, *_who(track), *where, origin, round(score, 4), _text(tracks.video.name)]


def _object_row(tracks: Tracks, track: Track) -> list[object]:
    ends: list[object] = []
    for index in (track.first_frame, track.last_frame):
        (frame,) = tracks.select([track.id]).frames(index, index + 1)
        centroid = (round(value, 2) for value in frame.masks[0].decode().centroid)
        ends += [frame.number, round(frame.time, 6), *centroid]
    return [*_who(track), track.num_frames, *ends, _text(tracks.video.name)]


def _who(track: Track) -> tuple[object, ...]:
    return track.id, _text(track.label), round(track.confidence, 4)


def _text(text: str) -> str:
    """With an apostrophe in front if a spreadsheet would take it for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _write(path: Path, columns: str, rows: Iterable[list[object]]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns.split())
        writer.writerows(rows)
