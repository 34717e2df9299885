"""Read Pascal VOC's segmentation layout, which CVAT writes too. Each image is a video of one frame."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from masklet.formats import davis
from masklet.formats.reading import first_folder
from masklet.structures.builder import TrackBuilder, build_tracks
from masklet.structures.images import crop
from masklet.structures.tracks import Tracks
from masklet.utils.parsing import error_context
from masklet.video.folders import list_files, open_image

OBJECT_FOLDER = "SegmentationObject"
_CLASS_FOLDER = "SegmentationClass"
_LABEL_MAP = "labelmap.txt"

_CLASS_NAMES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable",
    "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip

_Colours = dict[tuple[int, ...], str]


def readers(root: Path) -> dict[str, Callable[[], Tracks]]:
    """Return a function that reads each image's annotations, by the image's name."""
    colours = _class_colours(root / _LABEL_MAP)
    return {file.stem: partial(_read, file, colours) for file in list_files(root / OBJECT_FOLDER, [".png"])}


def _class_colours(label_map: Path) -> _Colours:
    """Return class names by RGB colour: VOC's twenty, or a label map's lines of `name:red,green,blue::`."""
    if not label_map.exists():
        return {tuple(davis.PALETTE[3 * id : 3 * id + 3]): name for id, name in enumerate(_CLASS_NAMES, 1)}
    colours = {}
    with error_context(label_map):
        for number, line in enumerate(label_map.read_text(encoding="utf-8-sig").splitlines(), 1):
            if line.strip() and not line.startswith("#"):
                with error_context(f"line {number} is not name:red,green,blue"):
                    name, colour = line.split(":")[:2]
                    red, green, blue = map(int, colour.split(","))
                colours[red, green, blue] = name.strip()
    return {colour: name for colour, name in colours.items() if name != "background"}


def _read(file: Path, colours: _Colours) -> Tracks:
    """Read one image's instance map. An object's class is the commonest colour under it in the class map."""
    root = file.parent.parent
    objects = davis.read_maps(file.stem, [file])
    frame = next(objects.frames())
    builders = []
    path = root / _CLASS_FOLDER / file.name
    with open_image(path) as image, error_context(path):
        if (image.height, image.width) != (objects.video.height, objects.video.width):
            raise ValueError(f"it is not the size of {file}")
        class_map = np.asarray(image.convert("RGB"))
        for id, rle in zip(frame.ids, frame.masks, strict=True):
            mask = rle.decode()
            packed = crop(class_map, mask.box)[mask.patch] @ (1 << 16, 1 << 8, 1)  # RGB as one integer
            found, counts = np.unique(packed, return_counts=True)
            colour = tuple(int(found[counts.argmax()]).to_bytes(3))
            if colour not in colours:
                raise ValueError(f"the colour {colour} is no class's; name it in {root / _LABEL_MAP}")
            builders.append(TrackBuilder(id, {colours[colour]: 1.0}, {0: rle}))
    video = replace(objects.video, frame_names=[f"{file.stem}.jpg"], source=first_folder(root / "JPEGImages"))
    return build_tracks(video, list(colours.values()), builders, [(0, region) for region in frame.ignore])
