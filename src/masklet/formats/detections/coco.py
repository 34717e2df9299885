"""COCO's annotations, and its results, which are a list with only the ids of images and categories."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from masklet.formats import reading, segmentations
from masklet.formats.detections.table import DetectionTable, choose_video, frames_by_name, from_zero
from masklet.structures.masks import Mask
from masklet.utils.parsing import error_context, parse_json
from masklet.video import Video

Entry = Mapping[str, Any]


def read(path: Path, video: Video, table: DetectionTable) -> None:
    document = parse_json(path.read_bytes())
    is_results = isinstance(document, list)
    if is_results:
        companion = annotation_file(path)
        known = parse_json(companion.read_bytes()) if companion else {}
        document = (known if isinstance(known, dict) else {}) | {"annotations": document}
    if not isinstance(document, dict) or "annotations" not in document:
        raise ValueError("it is neither COCO's results nor its annotations")
    entries, images = document["annotations"], reading.by_id(document.get("images", ()), "image")
    categories = reading.category_names(document) if "categories" in document else {}
    if images:
        frames = _frames_of_images(document, images, video)
    else:
        frames = frames_by_name({entry["image_id"]: str(entry["image_id"]) for entry in entries}, video, 0)
    for number in () if is_results else frames.values():
        table.add_frame(number)
    for position, entry in enumerate(entries, 1):
        with error_context(place := f"annotation {entry.get('id', position)}"):
            image = reading.look_up(images, entry["image_id"], "image") if images else {}
            if entry["image_id"] in frames and not entry.get("iscrowd"):
                id = entry.get("category_id")
                label = entry.get("category_name") or categories.get(
                    id, None if id is None else f"class {id}"
                )
                _add(table, frames[entry["image_id"]], entry, image, label, f"{path}: {place}")


def annotation_file(results: Path) -> Path | None:
    """Return the annotations that lie beside a file of results, and so name its images and categories."""
    candidates = (results.with_name(name) for name in ("annotations.json", "instances.json"))
    is_json = results.suffix.lower() == ".json"
    return next((each for each in candidates if is_json and each != results and each.is_file()), None)


def _frames_of_images(document: Entry, images: Mapping[Any, Entry], video: Video) -> dict[Any, int]:
    """Return the frame of each of this video's images, by its `frame_id` or else by its file's name."""
    names = {each["id"]: each.get("name", each.get("file_name")) for each in document.get("videos", ())}
    by_video: dict[str, dict[Any, Entry]] = defaultdict(dict)
    for id, image in images.items():
        folder = reading.posix_path(image.get("file_name", "")).parent.name
        by_video[str(names.get(image.get("video_id")) or image.get("video_id", folder))][id] = image
    own = by_video[choose_video(by_video, video)]
    if all("frame_id" in image for image in own.values()):
        return from_zero({id: int(image["frame_id"]) for id, image in own.items()}, 0)
    stems = {id: reading.posix_path(image.get("file_name", str(id))).stem for id, image in own.items()}
    return frames_by_name(stems, video, 0)


def _add(
    table: DetectionTable, number: int, entry: Entry, image: Entry, label: str | None, place: str
) -> None:
    """Add an annotation. If its image states a size, it is scaled from that to the video's."""
    segmentation = entry.get("segmentation")
    shape = None
    if "height" in image:
        shape = reading.frame_size(image["height"], image["width"])
    elif isinstance(segmentation, dict):
        shape = reading.frame_size(*segmentation["size"])
    read_mask = partial(_read_mask, segmentation, shape, place) if segmentation else None
    if "bbox" not in entry and read_mask and shape and (mask := read_mask(*shape)):
        x0, y0, x1, y1 = map(float, mask.box)
    else:
        x0, y0, width, height = map(reading.number, entry["bbox"])
        x1, y1 = x0 + width, y0 + height
    rows, columns = shape or (1, 1)
    box = x0 / columns, y0 / rows, x1 / columns, y1 / rows
    table.add(number, box, reading.number(entry.get("score", 1)), label, shape is not None, read_mask)


def _read_mask(
    segmentation: Any, shape: tuple[int, int] | None, place: str, *frame_shape: int
) -> Mask | None:
    height, width = shape or frame_shape
    with error_context(place):
        (mask,) = segmentations.read([segmentation], height, width, place)
    return mask.decode() if mask else None
