"""Read and write YouTube-VIS annotations and results, whose layout the 2021 edition and OVIS share."""

import logging
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

import numpy as np
from pycocotools import mask as coco

from masklet.errors import MaskletError
from masklet.formats import reading, segmentations
from masklet.formats.reading import look_up
from masklet.formats.writing import Job, category_entries, dump_json, with_ids
from masklet.structures.builder import TrackBuilder, build_tracks, default_timestamps
from masklet.structures.tracks import Track, Tracks
from masklet.structures.video_info import VideoInfo
from masklet.utils.parsing import error_context, parse_json
from masklet.vocabulary import match_classes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Index:
    """An index holds an annotation file's videos and categories by id. A results file has only the ids."""

    videos: dict[Any, VideoInfo]
    categories: dict[Any, str]

    @classmethod
    def of(cls, document: Mapping[str, Any], path: Path) -> "Index":
        """Index a parsed annotation file, and look for each video's frames near its `path`."""
        videos = {}
        for id, video in sorted(reading.by_id(document["videos"], "video").items()):  # AP's order for ties
            with error_context(f"video {id}"):
                files = [reading.posix_path(name) for name in video.get("file_names", ())]
                times = default_timestamps(len(files) or int(video["length"]))
                folder_name = files[0].parent.name if files else ""
                name = folder_name or str(video.get("name", id))
                size = reading.frame_size(video["height"], video["width"])
                roots = path.parent / "JPEGImages", path.parent / path.stem / "JPEGImages", path.parent
                source = reading.first_folder(*(root / name for root in roots))
                videos[id] = VideoInfo(name, *size, times, [file.name for file in files] or None, source)
        return cls(videos, reading.category_names(document))

    @classmethod
    def read(cls, path: Path) -> "Index":
        """Read the index of an annotation file."""
        with error_context(path):
            document = parse_json(path.read_bytes())
            if not isinstance(document, dict):
                raise ValueError("not a YouTube-VIS annotation file")
            return cls.of(document, path)


def read_annotations(document: Mapping[str, Any], path: Path, index: Index) -> list[Tracks]:
    """Return the tracks of each video in a parsed annotation file."""
    builders = defaultdict(list)
    for position, entry in enumerate(document.get("annotations") or (), 1):
        place = f"annotation {entry.get('id', position)}"
        with error_context(place):
            video = look_up(index.videos, entry["video_id"], "video")
            label = look_up(index.categories, entry["category_id"], "category")
            builder = _read_track(entry, label, video, f"{path}: {place}")
            builder.id = entry.get("track_id", entry.get("id"))
            builder.crowd = bool(entry.get("iscrowd"))
            if areas := [reading.number(area) for area in entry.get("areas") or () if area]:
                builder.area = sum(areas) / len(areas)
            builders[entry["video_id"]].append(builder)
    return _build_videos(index, builders)


def read_results(entries: Sequence[Mapping[str, Any]], path: Path, index: Index) -> list[Tracks]:
    """Return the tracks of each video in a parsed results file.

    Entries with the same masks are one track, listed under several classes.
    """
    builders: dict[Any, list[TrackBuilder]] = defaultdict(list)
    # By video id and the hash of the first mask: each track's segmentations, and its index in `builders`.
    seen: dict[tuple[Any, int], list[tuple[Any, int]]] = defaultdict(list)
    unknown_categories = set()
    for position, entry in enumerate(entries, 1):
        place = f"result {position}"
        with error_context(place):
            video = look_up(index.videos, entry["video_id"], "annotated video")
            if (label := index.categories.get(entry["category_id"])) is None:
                unknown_categories.add(str(entry["category_id"]))
                continue
            score = reading.number(entry["score"])
            masks = entry["segmentations"]
            tracks = builders[entry["video_id"]]
            first_mask = next(filter(None, masks), None)
            candidates = seen[entry["video_id"], hash(str(first_mask))]
            duplicates = (i for other, i in candidates if other == masks and label not in tracks[i].scores)
            match = next(duplicates, None)
            # Merging must not put an entry ahead of one that it ties with, since file order breaks ties.
            if match is not None and all(later.scores.get(label) != score for later in tracks[match:]):
                tracks[match].scores[label] = score
            else:
                candidates.append((masks, len(tracks)))
                tracks.append(_read_track(entry, label, video, f"{path}: {place}"))
    if unknown_categories:
        listing = ", ".join(sorted(unknown_categories))
        log.warning("%s: left out the results of unknown categories %s", path, listing)
    return _build_videos(index, builders)


def _build_videos(index: Index, builders: Mapping[Any, list[TrackBuilder]]) -> list[Tracks]:
    """Return `Tracks` for every video of the index, given the builders by video id."""
    classes = list(index.categories.values())
    return [build_tracks(video, classes, builders.get(id, ())) for id, video in index.videos.items()]


def _read_track(entry: Mapping[str, Any], label: str, video: VideoInfo, place: str) -> TrackBuilder:
    """Read the masks and the score of one annotation or result."""
    if len(values := entry["segmentations"]) != video.num_frames:
        raise ValueError(
            f"it has {len(values)} segmentations, but {video.name} has {video.num_frames} frames"
        )
    masks = segmentations.read(values, video.height, video.width, place)
    scores = {label: reading.number(entry.get("score", 1))}
    return TrackBuilder(None, scores, {frame: mask for frame, mask in enumerate(masks) if mask})


def write_results(job: Job) -> None:
    """Write a submission, which lists a track once for each benchmark score. A .zip name gives an archive."""
    video_ids, categories = _video_and_category_ids(job)

    def entries() -> Iterator[dict[str, Any]]:
        for video_id, tracks in zip(video_ids, job.videos, strict=True):
            ids = _category_ids(tracks, categories)
            for track, masks in _segmentations(tracks):
                for label, score in track.benchmark_scores.items():
                    if label in ids:
                        yield {
                            "video_id": video_id,
                            "category_id": ids[label],
                            "score": score,
                            "segmentations": masks,
                        }

    with _open_results(job.path(job.name or "results.json")) as file:
        dump_json(entries(), file)


@contextmanager
def _open_results(path: Path) -> Iterator[IO[str]]:
    """Open a results file for writing, as the one member of an archive if the path ends in .zip."""
    if path.suffix.lower() != ".zip":
        with path.open("w", encoding="ascii") as file:
            yield file
        return
    member = zipfile.ZipInfo("results.json")  # undated, so that the same results give the same bytes
    member.compress_type = zipfile.ZIP_DEFLATED
    member.external_attr = 0o644 << 16  # Unix permissions
    with zipfile.ZipFile(path, "w") as archive, TextIOWrapper(archive.open(member, "w"), "ascii") as text:
        yield text


def write_annotations(job: Job) -> None:
    """Write all videos to one annotation file, to serve as ground truth."""
    video_ids, categories = _video_and_category_ids(job)

    def entries() -> Iterator[dict[str, Any]]:
        for video_id, tracks in zip(video_ids, job.videos, strict=True):
            ids = _category_ids(tracks, categories)
            video = tracks.video
            for track, masks in _segmentations(tracks):
                if track.label in ids:
                    yield {
                        "video_id": video_id,
                        "category_id": ids[track.label],
                        "track_id": track.id,
                        "iscrowd": int(track.crowd),
                        "height": video.height,
                        "width": video.width,
                        "length": 1,
                        "segmentations": masks,
                        "areas": [int(coco.area(mask)) if mask else None for mask in masks],
                        "bboxes": [
                            np.asarray(coco.toBbox(mask)).tolist() if mask else None for mask in masks
                        ],
                    }

    videos = (
        {
            "id": id,
            "width": video.width,
            "height": video.height,
            "length": video.num_frames,
            "file_names": job.image_names(video),
        }
        for id, video in zip(video_ids, (tracks.video for tracks in job.videos), strict=True)
    )
    document = {
        "info": {"description": "Exported by masklet"},
        "videos": videos,
        "categories": category_entries(categories),
        "annotations": with_ids(entries()),
    }
    with job.path(job.name or "instances.json").open("w", encoding="ascii") as file:
        dump_json(document, file)
    for tracks in job.videos:
        job.write_images(tracks.video, "JPEGImages")


def _video_and_category_ids(job: Job) -> tuple[list[Any], dict[Any, str]]:
    """Return each video's id, and the category names by id: those of `job.like`, or else counted from 1."""
    if job.like is None:
        return list(range(1, len(job.videos) + 1)), dict(enumerate(job.classes, 1))
    index = Index.read(job.like)
    ids = {video.name: id for id, video in index.videos.items()}
    for exported in (tracks.video for tracks in job.videos):
        if exported.name not in ids:
            raise MaskletError(f"{job.like} has no video called {exported.name}")
        annotated = index.videos[ids[exported.name]]
        if exported.describe() != annotated.describe():
            raise MaskletError(
                f"{exported.name} is {exported.describe()}, but {annotated.describe()} in {job.like}"
            )
    return [ids[tracks.video.name] for tracks in job.videos], index.categories


def _category_ids(tracks: Tracks, categories: Mapping[Any, str]) -> dict[str, Any]:
    """Map the tracks' classes to category ids, and warn of the labels in use that have none."""
    ids = {name: id for id, name in categories.items()}
    names = match_classes(tracks.classes, list(ids))
    if unmatched := sorted({track.label for track in tracks} - names.keys()):
        log.warning("%s: the annotation file has no category for %s", tracks.video.name, ", ".join(unmatched))
    return {label: ids[name] for label, name in names.items()}


def _segmentations(tracks: Tracks) -> Iterator[tuple[Track, list[dict[str, Any] | None]]]:
    """Yield each track with its COCO RLE, or None, for every frame. One track's masks are held at a time."""
    for track in tracks:
        masks: list[dict[str, Any] | None] = [None] * tracks.video.num_frames
        for frame in tracks.select([track.id]).frames(track.first_frame, track.last_frame + 1):
            masks[frame.index] = frame.masks[0].to_coco() if frame else None
        yield track, masks
