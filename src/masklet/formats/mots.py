"""Read and write MOTS text: a file for each video, with lines of `frame id class height width rle`."""

import json
from pathlib import Path

from masklet.errors import MaskletError
from masklet.formats import reading
from masklet.formats.writing import Job
from masklet.structures.builder import TrackBuilder, build_tracks, default_timestamps
from masklet.structures.masks import BadMaskError, Rle, checked_areas
from masklet.structures.tracks import Track, Tracks
from masklet.structures.video_info import VideoInfo
from masklet.utils.parsing import error_context, parse_json
from masklet.vocabulary import match_classes

CLASS_FILE = "classes.json"
"""The file beside the text files that names the class ids beyond the format's own."""

_CLASSES = {1: "car", 2: "pedestrian"}
_IGNORE_CLASS = 10
_IGNORE_ID = 10_000
_MASKS_PER_BATCH = 256  # masks checked at once: few enough to stay in the processor's cache

_Entry = tuple[int, int, int, int]
"""A mask's line number, frame, track id and class id."""


def parse(text: str, path: Path) -> Tracks:
    """Read the text of a MOTS file. Frames keep the file's numbers, whether those start at 0 or at 1."""
    classes = dict(_CLASSES)
    if (listing := path.with_name(CLASS_FILE)).exists():
        with error_context(listing):
            classes = {int(id): str(name) for id, name in parse_json(listing.read_bytes()).items()}
    with error_context(path):
        entries, masks, size = _parse_lines(text)
        builders: dict[tuple[int, int], TrackBuilder] = {}
        ignore = []
        areas = _areas(entries, masks)
        for (line, frame, id, class_id), mask, area in zip(entries, masks, areas, strict=True):
            if class_id == _IGNORE_CLASS:
                ignore.append((frame, mask))
            elif area:
                if not (builder := builders.get((id, class_id))):
                    label = classes.setdefault(class_id, f"class {class_id}")
                    builder = builders[id, class_id] = TrackBuilder(id, {label: 1.0})
                if frame in builder.masks:
                    raise ValueError(f"line {line}: id {id} is in frame {frame} twice")
                builder.masks[frame] = mask
        times = default_timestamps(max((frame + 1 for _, frame, _, _ in entries), default=0))
    return build_tracks(
        VideoInfo(path.stem, *size, times, open_ended=True), list(classes.values()), builders.values(), ignore
    )


def _parse_lines(text: str) -> tuple[list[_Entry], list[Rle], tuple[int, int]]:
    """Return each line's entry and mask, and the frames' (height, width): (0, 0) for an empty file."""
    entries, masks = [], []
    size = None
    for line, fields in enumerate(map(str.split, text.splitlines()), 1):
        if not fields:
            continue
        try:
            frame, id, class_id, height, width = map(int, fields[:-1])
        except ValueError:
            raise ValueError(f"line {line}: expected `frame id class height width rle`") from None
        if (height, width) != size or frame < 0:
            with error_context(f"line {line}"):
                if frame < 0:
                    raise ValueError(f"there is no frame {frame}")
                if size:
                    raise ValueError(
                        f"its size is {width}×{height}, but earlier lines' is {size[1]}×{size[0]}"
                    )
                size = reading.frame_size(height, width)
        entries.append((line, frame, id, class_id))
        masks.append(Rle(fields[-1], height, width))
    return entries, masks, size or (0, 0)


def _areas(entries: list[_Entry], masks: list[Rle]) -> list[int]:
    """Validate the masks in batches, and return their areas. An error names the bad mask's line."""
    areas = []
    for start in range(0, len(masks), _MASKS_PER_BATCH):
        try:
            areas += checked_areas(masks[start : start + _MASKS_PER_BATCH])
        except BadMaskError as error:
            line, *_ = entries[start + error.position]
            raise MaskletError(f"line {line}: {error}") from error
    return areas


def write(job: Job) -> None:
    """Write a text file for each video, without overlapping masks.

    Frames count from 0, as in KITTI-MOTS, unless the frames' own files count from 1.
    """
    standard = {name: id for id, name in _CLASSES.items()}
    class_ids = {label: standard[name] for label, name in match_classes(job.classes, list(standard)).items()}
    others = [label for label in job.classes if label not in class_ids]
    for id, label in enumerate(others, len(_CLASSES) + 1):
        class_ids[label] = id if id < _IGNORE_CLASS else id + 1  # the id of ignore regions is skipped
    if class_ids != standard:
        names = {id: label for label, id in class_ids.items()}
        job.path(CLASS_FILE).write_text(json.dumps(dict(sorted(names.items())), indent=1), encoding="ascii")
    for tracks in job.videos:
        video = tracks.video
        ids = _mots_ids(list(tracks), class_ids)
        with job.path_for(video, ".txt").open("w", encoding="ascii") as file:
            for frame in tracks.frames():
                frame = frame.disjoint()
                objects = list(zip(frame.tracks, frame.masks, strict=True))
                lines = [
                    (ids[track.id], class_ids[track.label], mask)
                    for track, mask in objects
                    if not track.crowd
                ]
                if ignore := [*frame.ignore, *(mask for track, mask in objects if track.crowd)]:
                    lines.append((_IGNORE_ID, _IGNORE_CLASS, Rle.union(ignore)))
                number = video.frame_number(frame.index) + (1 if video.counts_from_one else 0)
                for id, class_id, mask in lines:
                    file.write(f"{number} {id} {class_id} {mask.height} {mask.width} {mask.counts}\n")
        job.write_images(video, "images")


def _mots_ids(tracks: list[Track], class_ids: dict[str, int]) -> dict[int, int]:
    """Map track ids to MOTS ids, 1000 × class id + track id, unless they are so already.

    If any id is above 999, a higher power of ten takes the place of 1000.
    """
    if all(track.id // 1000 == class_ids[track.label] for track in tracks):
        return {track.id: track.id for track in tracks}
    stride = 10 ** max(3, *(len(str(track.id)) for track in tracks))
    return {track.id: stride * class_ids[track.label] + track.id for track in tracks}
