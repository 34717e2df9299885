"""YouTube-VIS annotations and results, whose layout the 2021 edition and OVIS share."""

import logging
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from pycocotools import mask as coco

from masklet.errors import MaskletError
from masklet.formats import reading, segmentations
from masklet.formats.reading import look_up
from masklet.formats.writing import Job, dump_json
from masklet.structures.builder import TrackBuilder, build_tracks, even_times
from masklet.structures.tracks import Track, Tracks, VideoInfo
from masklet.utils.parsing import error_context, parse_json
from masklet.vocabulary import translation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Index:
    """The videos and categories of an annotation file, by its ids. A results file has only the ids."""

    videos: dict[Any, VideoInfo]
    categories: dict[Any, str]

    @classmethod
    def of(cls, document: Mapping[str, Any], path: Path) -> "Index":
        videos = {}
        for id, video in sorted(reading.by_id(document["videos"], "video").items()):  # AP's order for ties
            with error_context(f"video {id}"):
                files = [PurePosixPath(name.replace("\\", "/")) for name in video.get("file_names", ())]
                times = even_times(len(files) or int(video["length"]))
                name = (files and files[0].parent.name) or str(video.get("name", id))
                size = reading.frame_size(video["height"], video["width"])
                roots = path.parent / "JPEGImages", path.parent / path.stem / "JPEGImages", path.parent
                source = reading.first_folder(*(root / name for root in roots))
                videos[id] = VideoInfo(name, *size, times, [file.name for file in files] or None, source)
        return cls(videos, reading.category_names(document))

    @classmethod
    def read(cls, path: Path) -> "Index":
        with error_context(path):
            document = parse_json(path.read_bytes())
            if not isinstance(document, dict):
                raise ValueError("not a YouTube-VIS annotation file")
            return cls.of(document, path)


def read_annotations(document: Mapping[str, Any], path: Path, index: Index) -> list[Tracks]:
    builders = defaultdict(list)
    for position, entry in enumerate(document.get("annotations") or (), 1):
        with error_context(place := f"annotation {entry.get('id', position)}"):
            video = look_up(index.videos, entry["video_id"], "video")
            label = look_up(index.categories, entry["category_id"], "category")
            builder = _builder(entry, label, video, f"{path}: {place}")
            builder.id, builder.crowd = entry.get("track_id", entry.get("id")), bool(entry.get("iscrowd"))
            if areas := [reading.number(area) for area in entry.get("areas") or () if area]:
                builder.area = sum(areas) / len(areas)
            builders[entry["video_id"]].append(builder)
    return [
        build_tracks(video, list(index.categories.values()), builders[id])
        for id, video in index.videos.items()
    ]


def read_results(entries: Sequence[Mapping[str, Any]], path: Path, index: Index) -> list[Tracks]:
    """Entries with the same masks are one track, listed under several classes."""
    builders: dict[Any, list[TrackBuilder]] = defaultdict(list)
    seen: dict[tuple[Any, int], list[tuple[Any, int]]] = defaultdict(list)
    strange = set()
    for position, entry in enumerate(entries, 1):
        with error_context(place := f"result {position}"):
            video = look_up(index.videos, entry["video_id"], "annotated video")
            if (label := index.categories.get(entry["category_id"])) is None:
                strange.add(str(entry["category_id"]))
                continue
            score, masks, known = (
                reading.number(entry["score"]),
                entry["segmentations"],
                builders[entry["video_id"]],
            )
            alike = seen[entry["video_id"], hash(str(next(filter(None, masks), None)))]
            twin = next((i for other, i in alike if other == masks and label not in known[i].scores), None)
            # Joining must not put it ahead of an entry that it ties with, since file order breaks ties.
            if twin is not None and all(later.scores.get(label) != score for later in known[twin:]):
                known[twin].scores[label] = score
            else:
                alike.append((masks, len(known)))
                known.append(_builder(entry, label, video, f"{path}: {place}"))
    if strange:
        log.warning("%s: left out the results of unknown categories %s", path, ", ".join(sorted(strange)))
    return [
        build_tracks(video, list(index.categories.values()), builders[id])
        for id, video in index.videos.items()
    ]


def _builder(entry: Mapping[str, Any], label: str, video: VideoInfo, place: str) -> TrackBuilder:
    if len(values := entry["segmentations"]) != video.num_frames:
        raise ValueError(
            f"it has {len(values)} segmentations, but {video.name} has {video.num_frames} frames"
        )
    masks = segmentations.read(values, video.height, video.width, place)
    scores = {label: reading.number(entry.get("score", 1))}
    return TrackBuilder(None, scores, {frame: mask for frame, mask in enumerate(masks) if mask})


def write_results(job: Job) -> None:
    """A submission: each track once for each of its benchmark scores. A name in .zip gives the archive."""
    video_ids, categories = _ids(job)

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
    if path.suffix.lower() != ".zip":
        with path.open("w", encoding="ascii") as file:
            yield file
        return
    member = zipfile.ZipInfo("results.json")  # undated, so that the same results give the same bytes
    member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
    with zipfile.ZipFile(path, "w") as archive, TextIOWrapper(archive.open(member, "w"), "ascii") as text:
        yield text


def write_annotations(job: Job) -> None:
    video_ids, categories = _ids(job)

    def entries() -> Iterator[dict[str, Any]]:
        for video_id, tracks in zip(video_ids, job.videos, strict=True):
            ids, video = _category_ids(tracks, categories), tracks.video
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
                        "areas": [mask and int(coco.area(mask)) for mask in masks],
                        "bboxes": [mask and np.asarray(coco.toBbox(mask)).tolist() for mask in masks],
                    }

    videos = (
        {
            "id": id,
            "width": v.width,
            "height": v.height,
            "length": v.num_frames,
            "file_names": job.image_names(v),
        }
        for id, v in zip(video_ids, (tracks.video for tracks in job.videos), strict=True)
    )
    document = {
        "info": {"description": "Exported by masklet"},
        "videos": videos,
        "categories": [
            {"id": id, "name": name, "supercategory": "object"} for id, name in categories.items()
        ],
        "annotations": ({"id": id} | entry for id, entry in enumerate(entries(), 1)),
    }
    with job.path(job.name or "instances.json").open("w", encoding="ascii") as file:
        dump_json(document, file)
    for tracks in job.videos:
        job.write_images(tracks.video, "JPEGImages")


def _ids(job: Job) -> tuple[list[Any], dict[Any, str]]:
    """Each video's id, and the categories by theirs: those of the file to be like, or counted from 1."""
    if job.like is None:
        return list(range(1, len(job.videos) + 1)), dict(enumerate(job.classes, 1))
    index = Index.read(job.like)
    ids = {video.name: id for id, video in index.videos.items()}
    for ours in (tracks.video for tracks in job.videos):
        if ours.name not in ids:
            raise MaskletError(f"{job.like} has no video called {ours.name}")
        theirs = index.videos[ids[ours.name]]
        if ours.describe() != theirs.describe():
            raise MaskletError(f"{ours.name} is {ours.describe()}, but {theirs.describe()} in {job.like}")
    return [ids[tracks.video.name] for tracks in job.videos], index.categories


def _category_ids(tracks: Tracks, categories: Mapping[Any, str]) -> dict[str, Any]:
    ids = {name: id for id, name in categories.items()}
    names = translation(tracks.classes, list(ids))
    if lost := sorted({track.label for track in tracks} - names.keys()):
        log.warning("%s: the annotation file has no category for %s", tracks.video.name, ", ".join(lost))
    return {label: ids[name] for label, name in names.items()}


def _segmentations(tracks: Tracks) -> Iterator[tuple[Track, list[dict[str, Any] | None]]]:
    """Each track with its mask in every frame. Only one track's masks are held at a time."""
    for track in tracks:
        masks: list[dict[str, Any] | None] = [None] * tracks.video.num_frames
        for frame in tracks.select([track.id]).frames(track.first_frame, track.last_frame + 1):
            masks[frame.index] = frame.masks[0].to_coco() if frame else None
        yield track, masks
