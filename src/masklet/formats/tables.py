"""Write CSV: `tracks.csv` has a row for each object in each frame, and `objects.csv` one for each track."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from pathlib import Path

from pycocotools import mask as coco

from masklet.formats.writing import Job
from masklet.structures.masks import Rle, centroids
from masklet.structures.tracks import Frame, Track, Tracks

_BATCH_MASKS = 128  # their runs stay in the cache, and pycocotools takes at most 255
_MASK_COLUMNS = "frame time track label confidence x0 y0 x1 y1 centroid_x centroid_y area origin score video"
_OBJECT_COLUMNS = (
    "track label confidence frames first_frame first_time first_x first_y "
    "last_frame last_time last_x last_y video"
)


def write(job: Job) -> None:
    """Write both tables, or only that of masks if the user named a file."""
    write_masks(job.videos, job.path(job.name or "tracks.csv"))
    if not job.name:
        write_objects(job.videos, job.path("objects.csv"))


def write_masks(videos: Sequence[Tracks], path: Path) -> None:
    """Write a row for each object in each frame."""
    _write(path, _MASK_COLUMNS, (row for tracks in videos for row in _mask_rows(tracks)))


def write_objects(videos: Sequence[Tracks], path: Path) -> None:
    """Write a row for each track that has a mask, with when and where it starts and ends."""
    rows = (_object_row(tracks, track) for tracks in videos for track in tracks if track.num_frames)
    _write(path, _OBJECT_COLUMNS, rows)


def _mask_rows(tracks: Tracks) -> Iterator[list[object]]:
    video_name, track_cells = _escape_formula(tracks.video.name), {t.id: _track_cells(t) for t in tracks}
    entries = chain.from_iterable(
        zip(repeat(_time_cells(frame)), frame.ids, frame.masks, frame.scores, frame.origins)
        for frame in tracks.frames()
    )
    while batch := list(islice(entries, _BATCH_MASKS)):
        geometries = _geometry_cells([mask for _, _, mask, _, _ in batch])
        for (time, id, _, score, origin), geometry in zip(batch, geometries, strict=True):
            yield [*time, *track_cells[id], *geometry, origin, round(score, 4), video_name]


def _geometry_cells(masks: Sequence[Rle]) -> Iterator[tuple[float, ...]]:
    """Yield each mask's box, centroid and area."""
    encoded = [mask.to_coco() for mask in masks]
    boxes, areas = coco.toBbox(encoded).astype(int).tolist(), coco.area(encoded).tolist()
    for (x, y, width, height), centroid, area in zip(boxes, centroids(masks).tolist(), areas, strict=True):
        yield x, y, x + width, y + height, round(centroid[0], 2), round(centroid[1], 2), area


def _object_row(tracks: Tracks, track: Track) -> list[object]:
    ends: list[object] = []
    for index in (track.first_frame, track.last_frame):
        (frame,) = tracks.select([track.id]).frames(index, index + 1)
        (geometry,) = _geometry_cells(frame.masks)
        ends += [*_time_cells(frame), *geometry[4:6]]
    return [*_track_cells(track), track.num_frames, *ends, _escape_formula(tracks.video.name)]


def _time_cells(frame: Frame) -> tuple[int, float]:
    return frame.number, round(frame.time, 6)


def _track_cells(track: Track) -> tuple[object, ...]:
    return track.id, _escape_formula(track.label), round(track.confidence, 4)


def _escape_formula(text: str) -> str:
    """Put an apostrophe in front of text that a spreadsheet would take for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _write(path: Path, columns: str, rows: Iterable[list[object]]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns.split())
        writer.writerows(rows)
