"""MOTS text: a file a video, with lines of `frame id class height width rle`."""

import json
from pathlib import Path

from masklet.errors import MaskletError
from masklet.formats import reading
from masklet.formats.writing import Job
from masklet.structures.builder import TrackBuilder, build_tracks, even_times
from masklet.structures.masks import BadMaskError, Rle, checked_areas
from masklet.structures.tracks import Track, Tracks, VideoInfo
from masklet.utils.parsing import error_context, parse_json
from masklet.vocabulary import translation

CLASS_FILE = "classes.json"
"""Names the class numbers beyond the format's own, beside the text files."""

_CLASSES = {1: "car", 2: "pedestrian"}
_IGNORE_CLASS, _IGNORE_ID = 10, 10_000
_CHUNK = 256  # masks checked at once: few enough to stay in the processor's cache


def read(path: Path) -> Tracks:
    """Frames keep the file's numbers, from 0 or from 1."""
    classes = dict(_CLASSES)
    if (listing := path.with_name(CLASS_FILE)).exists():
        with error_context(listing):
            classes = {int(id): str(name) for id, name in parse_json(listing.read_bytes()).items()}
    with error_context(path):
        entries, masks, size = _parse(path.read_text(encoding="utf-8-sig"))
        builders: dict[tuple[int, int], TrackBuilder] = {}
        ignore = []
        for (line, frame, id, kind), mask, area in zip(entries, masks, _areas(entries, masks), strict=True):
            if kind == _IGNORE_CLASS:
                ignore.append((frame, mask))
            elif area:
                if not (builder := builders.get((id, kind))):
                    builder = builders[id, kind] = TrackBuilder(
                        id, {classes.setdefault(kind, f"class {kind}"): 1.0}
                    )
                if frame in builder.masks:
                    raise ValueError(f"line {line}: id {id} is in frame {frame} twice")
                builder.masks[frame] = mask
        times = even_times(max((entry[1] + 1 for entry in entries), default=0))
    return build_tracks(
        VideoInfo(path.stem, *size, times, open_ended=True), list(classes.values()), builders.values(), ignore
    )


def _parse(text: str) -> tuple[list[tuple[int, int, int, int]], list[Rle], tuple[int, int]]:
    entries, masks, size = [], [], None
    for line, fields in enumerate(map(str.split, text.splitlines()), 1):
        if not fields:
            continue
        try:
            frame, id, kind, height, width = map(int, fields[:-1])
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
        entries.append((line, frame, id, kind))
        masks.append(Rle(fields[-1], height, width))
    return entries, masks, size or (0, 0)


def _areas(entries: list[tuple[int, int, int, int]], masks: list[Rle]) -> list[int]:
    areas = []
    for start in range(0, len(masks), _CHUNK):
        try:
            areas += checked_areas(masks[start : start + _CHUNK])
        except BadMaskError as error:
            raise MaskletError(f"line {entries[start + error.position][0]}: {error}") from error
    return areas


def write(job: Job) -> None:
    """Frames count from 0, as in KITTI-MOTS, unless the frames' own files count from 1."""
    standard = {name: id for id, name in _CLASSES.items()}
    kinds = {label: standard[name] for label, name in translation(job.classes, list(standard)).items()}
    others = [label for label in job.classes if label not in kinds]
    kinds |= {label: id + (id >= _IGNORE_CLASS) for id, label in enumerate(others, 3)}
    if kinds != standard:
        names = {id: label for label, id in kinds.items()}
        job.path(CLASS_FILE).write_text(json.dumps(dict(sorted(names.items())), indent=1), encoding="ascii")
    for tracks in job.videos:
        video, ids = tracks.video, _ids(list(tracks), kinds)
        with job.path_for(video, ".txt").open("w", encoding="ascii") as file:
            for frame in tracks.frames():
                frame = frame.disjoint()
                objects = list(zip(frame.tracks, frame.masks, strict=True))
                lines = [
                    (ids[track.id], kinds[track.label], mask) for track, mask in objects if not track.crowd
                ]
                if ignore := [*frame.ignore, *(mask for track, mask in objects if track.crowd)]:
                    lines.append((_IGNORE_ID, _IGNORE_CLASS, Rle.union(ignore)))
                number = video.frame_number(frame.index) + video.counts_from_one
                file.writelines(
                    f"{number} {id} {kind} {m.height} {m.width} {m.counts}\n" for id, kind, m in lines
                )
        job.write_images(video, "images")


def _ids(tracks: list[Track], kinds: dict[str, int]) -> dict[int, int]:
    """1000 × class + id, unless they are so already. Ids above 999 take a higher power of ten."""
    if all(track.id // 1000 == kinds[track.label] for track in tracks):
        return {track.id: track.id for track in tracks}
    stride = 10 ** max(3, *(len(str(track.id)) for track in tracks))
    return {track.id: stride * kinds[track.label] + track.id for track in tracks}
