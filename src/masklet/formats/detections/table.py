"""The detections of one video, as any format's reader collects them."""

import logging
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from scipy.stats import rankdata

from masklet.errors import MaskletError
from masklet.structures.detections import Detections, from_foreign_scores
from masklet.structures.frames import DecodedFrame
from masklet.structures.masks import Mask
from masklet.video import Video

log = logging.getLogger(__name__)

Key = TypeVar("Key")
MaskReader = Callable[[int, int], Mask | None]
"""Draws a mask, given the height and width of the source's frames."""

_NUMBERED = re.compile(r"(.*?)(\d+)\D*")
_ROBOFLOW_SUFFIX = re.compile(r"_(jpe?g|png)\.rf\.\w+$")


class DetectionTable:
    """`SavedDetections`, which a reader adds row by row in any order."""

    def __init__(self, path: Path, unnamed: str) -> None:
        self.identity = str(path)
        self.labels: list[str] = []
        self._unnamed = unnamed
        self._rows = array("f")  # the box, 1 if that is in shares of the frame, the score, the class
        self._by_frame: dict[int, list[int]] = defaultdict(list)
        self._masks: dict[int, MaskReader] = {}
        self._table = np.zeros((0, 7), np.float32)

    def add_frame(self, number: int) -> None:
        """Note that a frame was looked at, even if nothing was found in it."""
        self._by_frame.setdefault(number, [])

    def add(
        self,
        number: int,
        box: Sequence[float],
        score: float,
        label: str | None,
        is_relative: bool = False,
        mask: MaskReader | None = None,
    ) -> None:
        if box[2] < box[0] or box[3] < box[1]:
            raise ValueError("its box has a negative size")
        if (label := label or self._unnamed) not in self.labels:
            self.labels.append(label)
        self._by_frame[number].append(row := len(self._rows) // 7)
        self._rows.extend([*box, is_relative, score, self.labels.index(label)])
        if mask:
            self._masks[row] = mask

    def finish(self, video: Video) -> None:
        """Put the scores on masklet's scale, and check the frames against the video's."""
        self._table = table = np.reshape(self._rows, (-1, 7)).astype(np.float32)
        if not len(table):
            raise MaskletError(f"{self.identity} holds no detections")
        labels, self.labels = self.labels, sorted(self.labels)  # so that the order of the rows is nothing
        table[:, 6] = np.array([self.labels.index(label) for label in labels])[table[:, 6].astype(int)]
        if table[:, 5].min() == table[:, 5].max():
            table[:, 5] = 1
        elif table[:, 5].min() < 0 or table[:, 5].max() > 1:
            log.info("The scores in %s are no probabilities, so all above 0 count as found", self.identity)
            table[:, 5] = np.where(table[:, 5] > 0, 0.7, 0.1) + 0.3 * rankdata(table[:, 5]) / len(table)
        else:
            table[:, 5] = from_foreign_scores(table[:, 5])
        length, is_whole = video.num_frames_hint, video.start == 0 and video.end == np.inf
        if length and is_whole and (late := sum(number > length for number in self._by_frame)):
            message = "%d of the %d frames in %s lie past the end of %s"
            log.warning(message, late, len(self._by_frame), self.identity, video.name)

    def has_entry(self, frame: DecodedFrame) -> bool:
        return frame.number in self._by_frame

    def in_frame(self, frame: DecodedFrame) -> Detections:
        rows = sorted(self._by_frame[frame.number or 0], key=lambda row: self._table[row].tolist())
        table, (height, width) = self._table[rows], frame.image.shape[:2]
        scales = np.where(table[:, 4:5], (width, height), frame.stretch)
        source_shape = round(height / frame.stretch[1]), round(width / frame.stretch[0])
        drawn = [self._masks[row](*source_shape) if row in self._masks else None for row in rows]
        masks = [mask.resized((height, width)) for mask in drawn if mask]
        boxes = table[:, :4] * np.tile(scales, 2)
        return Detections.from_class_ids(
            boxes, table[:, 5], table[:, 6], len(self.labels), masks if len(masks) == len(rows) else None
        )


def frames_by_name(stems: Mapping[Key, str], video: Video, first: int) -> dict[Key, int]:
    """Return the frame that each of some files' names stands for, and leave out those of other videos.

    A name is that of one of a folder's frames, or ends in a number. `first` is as for `from_zero`.
    """
    own = {Path(name).stem: number for number, name in enumerate(video.frame_names or ())}
    stems = {key: _ROBOFLOW_SUFFIX.sub("", stem) for key, stem in stems.items()}
    if any(stem in own for stem in stems.values()):
        return {key: own[stem] for key, stem in stems.items() if stem in own}
    numbers_by_prefix: dict[str, dict[Key, int]] = defaultdict(dict)
    for key, stem in stems.items():
        if not (match := _NUMBERED.fullmatch(stem)):
            raise ValueError(f"the name {stem} has no frame number in it")
        numbers_by_prefix[match[1].rstrip("_- ")][key] = int(match[2])
    prefix = choose_video(numbers_by_prefix, video)
    return from_zero(numbers_by_prefix[prefix], 0 if prefix == "frame" else first)  # as CVAT names them


def choose_video(names: Collection[str], video: Video) -> str:
    """Return the only one of some videos' names, or else the one that is this video's."""
    own = [name for name in names if video.name in (name, Path(name).stem)]
    if len(names) != 1 and len(own) != 1:
        raise ValueError(f"it has {len(names)} videos, and none is called {video.name}")
    return next(iter(own or names))


def from_zero(numbers: Mapping[Key, int], first: int) -> dict[Key, int]:
    """Count frames from 0. If neither 0 nor 1 is among the numbers, they are taken to start at `first`."""
    if (lowest := min(numbers.values(), default=0)) < 0:
        raise ValueError(f"there is no frame {lowest}")
    if lowest not in (0, first):
        first = 1 if lowest == 1 else first
        log.info("The detections' frames are taken to count from %d", first)
    return {key: number - min(first, lowest) for key, number in numbers.items()}
