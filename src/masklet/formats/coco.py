"""Read and write COCO's JSON, with `video_id` and `frame_id` on images and `track_id` on annotations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from masklet.formats import reading, segmentations
from masklet.formats.reading import look_up
from masklet.formats.writing import Job, category_entries, dump_json, with_ids
from masklet.structures.builder import TrackBuilder, build_tracks, default_timestamps
from masklet.structures.masks import Rle
from masklet.structures.tracks import Tracks
from masklet.structures.video_info import VideoInfo
from masklet.utils.listing import natural_sort_key
from masklet.utils.parsing import error_context

Entry = Mapping[str, Any]


def read(document: Entry, path: Path, boxes: bool = False) -> list[Tracks]:
    """Return the tracks of each video in a parsed COCO file.

    With `boxes`, an annotation that has only a box gets a mask that fills it.
    """
    categories = reading.category_names(document)
    annotations = document.get("annotations") or ()
    tracked = any(_track_id(entry) is not None for entry in annotations)

    videos = {}
    frames_by_image: dict[Any, tuple[str, int]] = {}
    for name, images in _images_by_video(document, path, tracked).items():
        with error_context(f"the images of {name}"):
            images.sort(key=lambda image: (image.get("frame_id", 0), natural_sort_key(_file(image).name)))
            videos[name] = _video_info(name, images, path)
        frames_by_image |= {image["id"]: (name, frame) for frame, image in enumerate(images)}

    builders: dict[str, dict[Any, TrackBuilder]] = defaultdict(dict)
    for position, entry in enumerate(annotations, 1):
        place = f"annotation {entry.get('id', position)}"
        with error_context(place):
            name, frame = look_up(frames_by_image, entry["image_id"], "image")
            label = look_up(categories, entry["category_id"], "category")
            id = _track_id(entry)
            score = reading.number(entry.get("score", 1))
            builder = TrackBuilder(id, {label: score}, crowd=bool(entry.get("iscrowd")))
            if mask := _read_mask(entry, videos[name], boxes, f"{path}: {place}"):
                key = position if id is None else (id, label)
                builders[name].setdefault(key, builder).add(frame, mask)
    if annotations and not builders:
        raise ValueError("its annotations have boxes but no masks")
    return [
        build_tracks(video, list(categories.values()), builders[name].values())
        for name, video in videos.items()
    ]


def _images_by_video(document: Entry, path: Path, tracked: bool) -> dict[str, list[Entry]]:
    """Group the images by video name.

    Without video ids, each folder of images is a video. Without track ids either, each image is.
    """
    videos = reading.by_id(document.get("videos", ()), "video")
    names = {id: video.get("name", id) for id, video in videos.items()}
    groups = defaultdict(list)
    for id, image in reading.by_id(document["images"], "image").items():
        with error_context(f"image {id}"):
            file = _file(image)
            default_name = (file.parent.name or path.stem) if tracked else str(file.with_suffix(""))
            name = names.get(image.get("video_id"), image.get("video_id", default_name))
            groups[str(name)].append(image)
    return groups


def _read_mask(entry: Entry, video: VideoInfo, boxes: bool, place: str) -> Rle | None:
    """Return an annotation's mask, or with `boxes` its filled box if it has none."""
    segmentation = entry.get("segmentation") if "bbox" in entry else entry["segmentation"]
    mask = segmentations.read([segmentation], video.height, video.width, place)[0]
    if boxes and not mask and "bbox" in entry:
        x, y, width, height = map(reading.number, entry["bbox"])
        return Rle.from_box(x, y, x + width, y + height, video.height, video.width)
    return mask


def _file(image: Entry) -> PurePosixPath:
    return reading.posix_path(image["file_name"])


def _track_id(entry: Entry) -> Any:
    """Return an annotation's track id, under the key of masklet and TAO, of MMTracking, or of CVAT."""
    attributes = entry.get("attributes")
    nested = attributes.get("track_id") if isinstance(attributes, dict) else None
    return entry.get("track_id", entry.get("instance_id", nested))


def _video_info(name: str, images: list[Entry], path: Path) -> VideoInfo:
    """Describe the video that these images make up, and look for their folder in the usual places."""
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
    return VideoInfo(name, *sizes.pop(), default_timestamps(len(images)), names, folder)


def write(job: Job) -> None:
    """Write all videos to one COCO file, with masks as compressed RLE."""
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
        "categories": category_entries(dict(enumerate(job.classes, 1))),
        "images": with_ids(images()),
        "annotations": with_ids(annotations()),
    }
    with job.path(job.name or "annotations.json").open("w", encoding="ascii") as file:
        dump_json(document, file)
    for tracks in job.videos:
        job.write_images(tracks.video, "images")
