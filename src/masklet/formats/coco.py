"""COCO's image annotations, with `video_id` and `frame_id` on images and `track_id` on annotations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from masklet.formats import reading, segmentations
from masklet.formats.reading import look_up
from masklet.formats.writing import Job, dump_json
from masklet.structures.builder import TrackBuilder, build_tracks, even_times
from masklet.structures.masks import Rle
from masklet.structures.tracks import Tracks, VideoInfo
from masklet.utils.listing import natural_sort_key
from masklet.utils.parsing import error_context

Entry = Mapping[str, Any]


def read(document: Entry, path: Path, boxes: bool = False) -> list[Tracks]:
    """Without video ids, each folder of pictures is a video; without track ids either, each picture is."""
    categories = reading.category_names(document)
    annotations = document.get("annotations") or ()
    tracked = any(_track_id(entry) is not None for entry in annotations)
    names = {id: v.get("name", id) for id, v in reading.by_id(document.get("videos", ()), "video").items()}
    groups = defaultdict(list)
    for id, image in reading.by_id(document["images"], "image").items():
        with error_context(f"image {id}"):
            file = _file(image)
            own = (file.parent.name or path.stem) if tracked else str(file.with_suffix(""))
            groups[str(names.get(image.get("video_id"), image.get("video_id", own)))].append(image)

    videos = {}
    places: dict[Any, tuple[str, int]] = {}
    for name, images in groups.items():
        with error_context(f"the images of {name}"):
            images.sort(key=lambda image: (image.get("frame_id", 0), natural_sort_key(_file(image).name)))
            videos[name] = _video(name, images, path)
        places |= {image["id"]: (name, frame) for frame, image in enumerate(images)}

    builders: dict[str, dict[Any, TrackBuilder]] = defaultdict(dict)
    for position, entry in enumerate(annotations, 1):
        with error_context(place := f"annotation {entry.get('id', position)}"):
            name, frame = look_up(places, entry["image_id"], "image")
            label, id = look_up(categories, entry["category_id"], "category"), _track_id(entry)
            builder = TrackBuilder(
                id, {label: reading.number(entry.get("score", 1))}, crowd=bool(entry.get("iscrowd"))
            )
            size = videos[name].height, videos[name].width
            outline = entry.get("segmentation") if "bbox" in entry else entry["segmentation"]
            mask = segmentations.read([outline], *size, f"{path}: {place}")[0]
            if boxes and not mask and "bbox" in entry:
                x, y, width, height = map(reading.number, entry["bbox"])
                mask = Rle.from_box(x, y, x + width, y + height, *size)
            if mask:
                builders[name].setdefault(position if id is None else (id, label), builder).add(frame, mask)
    if annotations and not builders:
        raise ValueError("its annotations have boxes but no masks")
    return [
        build_tracks(video, list(categories.values()), builders[name].values())
        for name, video in videos.items()
    ]


def _file(image: Entry) -> PurePosixPath:
    return PurePosixPath(image["file_name"].replace("\\", "/"))


def _track_id(entry: Entry) -> Any:
    """As we and TAO, MMTracking, and CVAT name it."""
    attributes = entry.get("attributes")
    nested = attributes.get("track_id") if isinstance(attributes, dict) else None
    return entry.get("track_id", entry.get("instance_id", nested))


def _video(name: str, images: list[Entry], path: Path) -> VideoInfo:
    sizes = {reading.frame_size(image["height"], image["width"]) for image in images}
    if len(sizes) > 1:
        raise ValueError("they are not all of one size")
    first = _file(images[0])
    split = path.stem.rpartition("_")[2]  # COCO keeps annotations/instances_val2017.json beside val2017/
    roots = (
        top / below
        for top in (path.parent, path.absolute().parent.parent)
        for below in ("images", "", split, f"images/{split}")
    )
    folder = next(((root / first).parent for root in roots if (root / first).is_file()), None)
    names = [_file(image).name for image in images]
    return VideoInfo(name, *sizes.pop(), even_times(len(images)), names, folder)


def write(job: Job) -> None:
    categories = {name: id for id, name in enumerate(job.classes, 1)}

    def images() -> Iterator[dict[str, Any]]:
        for video_id, video in enumerate((tracks.video for tracks in job.videos), 1):
            for index, name in enumerate(job.image_names(video)):
                size = {"width": video.width, "height": video.height}
                yield {"file_name": name, **size, "video_id": video_id, "frame_id": video.frame_number(index)}

    def annotations() -> Iterator[dict[str, Any]]:
        frames = (frame for tracks in job.videos for frame in tracks.frames())
        for image_id, frame in enumerate(frames, 1):
            for track, mask, (x0, y0, x1, y1) in zip(
                frame.tracks, frame.masks, frame.boxes.tolist(), strict=True
            ):
                yield {
                    "image_id": image_id,
                    "category_id": categories[track.label],
                    "track_id": track.id,
                    "score": track.confidence,
                    "iscrowd": int(track.crowd),
                    "area": mask.area,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "segmentation": mask.to_coco(),
                }

    document = {
        "info": {"description": "Exported by masklet"},
        "licenses": [],
        "videos": [{"id": id, "name": tracks.video.name} for id, tracks in enumerate(job.videos, 1)],
        "categories": [
            {"id": id, "name": name, "supercategory": "object"} for name, id in categories.items()
        ],
        "images": ({"id": id} | image for id, image in enumerate(images(), 1)),
        "annotations": ({"id": id} | entry for id, entry in enumerate(annotations(), 1)),
    }
    with job.path(job.name or "annotations.json").open("w", encoding="ascii") as file:
        dump_json(document, file)
    for tracks in job.videos:
        job.write_images(tracks.video, "images")
