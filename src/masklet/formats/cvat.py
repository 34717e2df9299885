"""Read and write "CVAT for video 1.1" XML. Tracks are written as polygons: CVAT has no tracks of masks."""

import json
import logging
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from masklet.formats import polygons, reading
from masklet.formats.writing import Job
from masklet.structures.builder import TrackBuilder, build_tracks, default_timestamps
from masklet.structures.masks import Mask, Rle
from masklet.structures.tracks import Track, Tracks
from masklet.structures.video_info import VideoInfo
from masklet.utils.parsing import error_context

log = logging.getLogger(__name__)

_ID_ATTRIBUTE = "masklet_id"  # CVAT numbers tracks anew, so ours travels as an attribute


def read(path: Path) -> Tracks:
    """Read a CVAT file. Tracks of one label that share masklet's id, or else a group, are one object."""
    with error_context(path):
        root = _parse(path)
        video = _video_info(root, path.stem)
        frames = {video.frame_number(index): index for index in range(video.num_frames)}
        classes = [name.text or "" for name in root.iterfind("meta//labels/label/name")]
        builders: dict[Any, TrackBuilder] = {}
        for position, track in enumerate(root.iterfind("track")):
            place = f"track {track.get('id', position)}"
            with error_context(place):
                label = track.attrib["label"]
                id_text = track.findtext(f"*/attribute[@name='{_ID_ATTRIBUTE}']", "")
                id = int(id_text) if id_text.isdecimal() else None
                key: object = position
                if id is not None:
                    key = label, id
                elif group := track.get("group_id", "0").lstrip("0"):
                    key = label, group
                for frame, mask in _read_masks(track, video, frames, f"{path}: {place}"):
                    builders.setdefault(key, TrackBuilder(id, {label: 1.0})).add(frame, mask)
                classes.append(label)
    return build_tracks(video, list(dict.fromkeys(classes)), builders.values())


def _parse(path: Path) -> Element:
    try:
        root = ElementTree.fromstring(path.read_bytes())
    except DefusedXmlException as error:
        raise ValueError("it defines XML entities, which are never expanded") from error
    except (ParseError, LookupError) as error:
        raise ValueError(f"not valid XML: {error}") from error
    if root.find("image") is not None or root.find("meta/project") is not None:
        raise ValueError('export one task or job, as "CVAT for video 1.1"')
    return root


def _video_info(root: Element, name: str) -> VideoInfo:
    """Describe the video from the file's <meta>. `name` is used if the task has none."""

    def meta_integer(tag: str, default: str | None = None) -> int:
        if (text := root.findtext(f"meta//{tag}") or default) is None:
            raise ValueError(f"it has no <{tag}> in its <meta>, as CVAT's XML for video has")
        return int(text)

    size = reading.frame_size(meta_integer("original_size/height"), meta_integer("original_size/width"))
    times = default_timestamps(meta_integer("size"))
    start = meta_integer("start_frame", "0")
    step = int(re.sub(r"\D", "", root.findtext("meta//frame_filter", "")) or 1)
    numbers = range(start, start + step * len(times), step)
    return VideoInfo(root.findtext("meta/task/name") or name, *size, times, frame_numbers=numbers)


def _read_masks(
    track: Element, video: VideoInfo, frames: dict[int, int], place: str
) -> Iterator[tuple[int, Rle]]:
    """Yield a track's masks as (frame index, mask). `frames` maps CVAT's frame numbers to indices."""
    shapes = [shape for shape in track if shape.tag in ("polygon", "mask")]
    if len(track) and not shapes:
        log.warning("%s: left out, since a <%s> is no mask", place, track[0].tag)
    expected_frame = None  # a visible polygon needs a shape in the next frame, or CVAT would interpolate one
    for shape in sorted(shapes, key=lambda shape: int(shape.attrib["frame"])):
        with error_context(f"frame {shape.get('frame')}"):
            frame = frames.get(int(shape.attrib["frame"]))
            if expected_frame not in (None, frame) and expected_frame < video.num_frames:
                raise ValueError("the frames before it have no shape; let CVAT export its interpolated ones")
            expected_frame = None
            if shape.get("outside") != "1":
                if frame is None:
                    raise ValueError(f"it is not among the task's {video.num_frames} frames")
                expected_frame = frame + 1 if shape.tag == "polygon" else None
                if (mask := _read_shape(shape, video, place)) and mask.area:
                    yield frame, mask


def _read_shape(shape: Element, video: VideoInfo, place: str) -> Rle | None:
    """Convert a <polygon> or a <mask> element to RLE."""
    if shape.tag == "polygon":
        points = [float(value) for value in re.split("[,;]", shape.attrib["points"]) if value]
        return polygons.rasterise([points], video.height, video.width, place)
    left, top, width, height = (int(float(shape.attrib[name])) for name in ("left", "top", "width", "height"))
    runs = [int(run) for run in shape.attrib["rle"].split(",")]  # row by row, over its own box
    if not (0 <= left < left + width <= video.width and 0 <= top < top + height <= video.height):
        raise ValueError("the mask reaches outside the frame")
    if min(runs) < 0 or sum(runs) != width * height:
        raise ValueError(f"the mask's run lengths don't add up to {width}×{height}")
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return Mask.from_patch(patch, left, top, (video.height, video.width)).encode()


def write(job: Job) -> None:
    """Write an XML file for each video, and `labels.json` to paste into the task's raw label editor first."""
    labels = list(dict.fromkeys(_xml_safe(track.label) for tracks in job.videos for track in tracks))
    attribute = {
        "name": _ID_ATTRIBUTE,
        "mutable": False,
        "input_type": "text",
        "default_value": "",
        "values": [""],
    }
    listing = [{"name": label, "type": "any", "attributes": [attribute]} for label in labels]
    name = f"{Path(job.name).stem}.labels.json" if job.name else "labels.json"
    job.path(name).write_text(json.dumps(listing, indent=1), encoding="ascii")
    for tracks in job.videos:
        with job.path_for(tracks.video, ".xml").open("w", encoding="utf-8") as file:
            file.write('<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n')
            for element in _elements(tracks, labels):
                indent(element, level=1)
                file.write(f"  {tostring(element, encoding='unicode')}\n")
            file.write("</annotations>\n")
        job.write_images(tracks.video, "images")


def _elements(tracks: Tracks, labels: list[str]) -> Iterator[Element]:
    """Yield a video's <meta>, and then a <track> for each connected component of each track."""
    video = tracks.video
    meta = Element("meta")
    frames = {"size": video.num_frames, "start_frame": 0, "stop_frame": video.num_frames - 1}
    task = _add_child(meta, "task", name=video.name, mode="interpolation", **frames)
    listing = _add_child(task, "labels")
    for label in labels:
        attributes = _add_child(_add_child(listing, "label", name=label), "attributes")
        _add_child(
            attributes,
            "attribute",
            name=_ID_ATTRIBUTE,
            mutable=False,
            input_type="text",
            default_value="",
            values="",
        )
    _add_child(task, "original_size", width=video.width, height=video.height)
    yield meta
    ids = count()
    for group, track in enumerate(tracks, 1):
        parts = _component_polygons(tracks, track)
        for shapes in parts:
            element = Element("track", id=str(next(ids)), label=_xml_safe(track.label), source="auto")
            if len(parts) > 1:
                element.set("group_id", str(group))
            for frame, points in shapes.items():
                _add_polygon(element, track, frame, points, outside=False)
                if frame + 1 not in shapes and frame + 1 < video.num_frames:
                    _add_polygon(element, track, frame + 1, points, outside=True)
            yield element


def _component_polygons(tracks: Tracks, track: Track) -> list[dict[int, str]]:
    """Return polygon points by frame index, for a track's largest component, its second largest and so on."""
    parts: dict[int, dict[int, str]] = {}
    for frame in tracks.select([track.id]).frames(track.first_frame, track.last_frame + 1):
        if not frame:
            continue
        for rank, polygon in enumerate(polygons.trace(frame.masks[0].decode())):
            parts.setdefault(rank, {})[frame.index] = ";".join(f"{x},{y}" for x, y in polygon.tolist())
    return list(parts.values())


def _add_polygon(parent: Element, track: Track, frame: int, points: str, outside: bool) -> None:
    flags = {"keyframe": "1", "outside": str(int(outside)), "occluded": "0", "z_order": "0"}
    polygon = SubElement(parent, "polygon", {"frame": str(frame), **flags, "points": points})
    SubElement(polygon, "attribute", name=_ID_ATTRIBUTE).text = str(track.id)


def _add_child(parent: Element, tag: str, **fields: object) -> Element:
    """Add an element with a text child for each of the fields, and return it."""
    child = SubElement(parent, tag)
    for name, value in fields.items():
        SubElement(child, name).text = _xml_safe(str(value))
    return child


def _xml_safe(text: str) -> str:
    """Replace the characters that XML cannot hold."""
    return re.sub("[\x00-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
