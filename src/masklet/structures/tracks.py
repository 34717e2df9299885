"""`Tracks` holds the objects of one video, whether a tracker found them or an annotation file lists them."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from masklet.errors import MaskletError
from masklet.structures.masks import Rle
from masklet.structures.video_info import VideoInfo

if TYPE_CHECKING:
    import supervision


NO_CLASS = "object"
"""The label of every track from a format without classes."""

_MIN_BENCHMARK_SCORE = 1e-4


class Origin(StrEnum):
    """An origin says how a mask was produced."""

    DETECTED = "detected"
    """The detector saw the object in this frame."""
    FILLED = "filled"
    """The detector missed the object, and the segmenter recalled it."""
    PROPAGATED = "propagated"
    """The detector didn't run on this frame. The mask was recalled, or propagated between keyframes."""
    FOLLOWED = "followed"
    """The user drew a box around the object, here or in another frame, and the segmenter followed it."""
    IMPORTED = "imported"
    """The mask was read from an annotation file or from another tool's results."""


@dataclass(frozen=True)
class Track:
    """A track describes one object, from its first frame to its last. `Tracks.frames` gives its masks."""

    id: int
    """The object's id, which is unique in its video."""
    label: str
    """The name of the object's class."""
    confidence: float
    """The tracker's confidence that this is an object, in [0, 1], whatever the video's length."""
    first_frame: int
    """The index of the first frame in which the object has a mask."""
    last_frame: int
    """The index of the last frame in which the object has a mask."""
    num_frames: int
    """The number of frames in which the object has a mask."""
    scores: Mapping[str, float] = field(repr=False, hash=False)
    """Each class's score, averaged over the track. `label` has the highest."""
    benchmark_scores: Mapping[str, float] = field(repr=False, hash=False)
    """The classes under which a YouTube-VIS submission lists the track, with its score for each."""
    crowd: bool = False
    """Whether one mask covers many objects. This applies to ground truth."""
    area: float | None = field(default=None, repr=False)
    """The mean area in pixels that a ground truth file states, which decides the size range in AP."""
    corrected: bool = field(default=False, repr=False)
    """Whether a user has merged, split or relabelled the track."""

    @property
    def saliency(self) -> float:
        """The score by which UnOVOST ranks a track: the sum of its confidence over its frames."""
        return self.confidence * self.num_frames


def length_weighted_scores(scores: Mapping[str, float], share_of_frames: float) -> dict[str, float]:
    """Return a track's benchmark scores by class, as the winner of YouTube-VIS 2019 computes them.

    Frames without the object count as 0, and every class that scores above 0.0001 is listed.
    """
    weighted = {label: score * share_of_frames for label, score in scores.items()}
    return {label: score for label, score in weighted.items() if score > _MIN_BENCHMARK_SCORE}


class MaskRow(NamedTuple):
    """One mask of one frame, as readers supply it. With no track, it is an ignore region."""

    frame: int
    track: int | None
    mask: Rle
    score: float = 1.0
    origin: Origin = Origin.IMPORTED
    box: tuple[float, ...] | None = None
    """x0, y0, x1, y1 in pixels, if the video has boxes alone."""


@dataclass(frozen=True, repr=False)
class Frame:
    """A frame holds its objects as columns of equal length, in order of id. Masks may overlap."""

    video: VideoInfo
    """The video that the frame belongs to."""
    classes: tuple[str, ...]
    """All the labels that a track could have had."""
    index: int
    """The frame's position among the frames that were tracked."""
    number: int
    """The frame's position in the source. It differs from `index` after a `start` or skipped live frames."""
    time: float
    """The timestamp in seconds since the source's first frame."""
    tracks: tuple[Track, ...]
    """Each object's track."""
    masks: tuple[Rle, ...]
    """Each object's mask."""
    scores: tuple[float, ...]
    """Each mask's own score in this frame."""
    origins: tuple[Origin, ...]
    """How each mask was produced."""
    ignore: tuple[Rle, ...] = ()
    """The ground truth's ignore regions, where predictions are neither right nor wrong."""
    _given_boxes: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        if not len(self.tracks) == len(self.masks) == len(self.scores) == len(self.origins):
            raise ValueError("a frame's columns must have the same length")

    def __len__(self) -> int:
        return len(self.tracks)

    def __repr__(self) -> str:
        return f"Frame(index={self.index}, time={self.time:.3f}, ids={self.ids})"

    @property
    def ids(self) -> tuple[int, ...]:
        """Each object's track id."""
        return tuple(track.id for track in self.tracks)

    @property
    def boxes(self) -> NDArray[np.float32]:
        """The masks' boxes, of shape (n, 4): x0, y0, x1, y1 in pixels. x1 and y1 lie just outside a mask."""
        return self.exact_boxes.astype(np.float32)

    @property
    def exact_boxes(self) -> NDArray[np.float64]:
        """The `boxes` in double precision, which keeps those of a MOTChallenge file as it has them."""
        if self.video.boxes_only:
            return np.array(self._given_boxes, np.float64).reshape(-1, 4)
        boxes = coco.toBbox([mask.to_coco() for mask in self.masks]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        return boxes

    def disjoint(self) -> "Frame":
        """Return the frame without overlaps: each shared pixel goes to the more confident track.

        Objects left with no pixels are dropped. The track's confidence decides because a mask's own score
        would hand the pixels back and forth from frame to frame.

        Returns:
            A new frame, or this very one if no masks overlap.
        """
        encoded = [mask.to_coco() for mask in self.masks]
        if len(self) < 2 or coco.area(coco.merge(encoded)) == sum(map(coco.area, encoded)):
            return self
        masks = [mask.decode() for mask in self.masks]
        order = sorted(range(len(self)), key=lambda i: -self.tracks[i].confidence)
        for rank, i in enumerate(order):
            for j in order[:rank]:
                masks[i] = masks[i].without(masks[j])
        kept = [i for i, mask in enumerate(masks) if mask.area]
        return replace(
            self,
            tracks=tuple(self.tracks[i] for i in kept),
            masks=tuple(masks[i].encode() for i in kept),
            scores=tuple(self.scores[i] for i in kept),
            origins=tuple(self.origins[i] for i in kept),
        )

    def to_supervision(self) -> "supervision.Detections":
        """Convert the frame for the `supervision` package, which must be installed.

        Returns:
            Detections with boxes, (n, height, width) masks, and each track's confidence, class and id.
        """
        import supervision

        masks = np.array([mask.to_array() for mask in self.masks], bool)
        return supervision.Detections(
            xyxy=self.boxes,
            mask=None
            if self.video.boxes_only
            else masks.reshape(len(self), self.video.height, self.video.width),
            confidence=np.array([track.confidence for track in self.tracks], np.float32),
            class_id=np.array([self.classes.index(track.label) for track in self.tracks], int),
            tracker_id=np.array(self.ids, int),
            data={"class_name": np.array([track.label for track in self.tracks], str)},
        )


class Tracks:
    """The objects of one video: a small table of tracks, whose masks are read as `frames` is iterated.

    Iterating gives each `Track` in order of id, and `tracks[id]` gives one.

    Args:
        video: The video that the tracks belong to.
        classes: All the labels that a track could have had.
        tracks: The tracks, in any order.
        read: `read(start, stop)` yields the mask rows of those frames, in order of frame.
    """

    def __init__(
        self,
        video: VideoInfo,
        classes: Sequence[str],
        tracks: Iterable[Track],
        read: Callable[[int, int], Iterable[MaskRow]],
    ) -> None:
        self.video = video
        self.classes = tuple(classes)
        self._tracks = {track.id: track for track in sorted(tracks, key=lambda track: track.id)}
        self._read = read

    @classmethod
    def from_rows(
        cls, video: VideoInfo, classes: Sequence[str], tracks: Iterable[Track], rows: Iterable[MaskRow]
    ) -> "Tracks":
        """Return tracks that hold their rows in memory. The rows may come in any order."""
        ordered = sorted(rows, key=attrgetter("frame"))
        frames = [row.frame for row in ordered]

        def read(start: int, stop: int) -> list[MaskRow]:
            return ordered[bisect_left(frames, start) : bisect_left(frames, stop)]

        return cls(video, classes, tracks, read)

    def check_has_masks(self, purpose: str) -> None:
        """Raise `MaskletError` if the tracks have only boxes, which are no use for some purpose."""
        if self.video.boxes_only:
            raise MaskletError(f"{self.video.name} has only boxes, and {purpose} needs masks")

    def __len__(self) -> int:
        return len(self._tracks)

    def __iter__(self) -> Iterator[Track]:
        return iter(self._tracks.values())

    def __getitem__(self, id: int) -> Track:
        return self._tracks[id]

    def __repr__(self) -> str:
        return f"Tracks({self.video.name!r}, tracks={len(self)}, frames={self.video.num_frames})"

    def select(self, ids: Collection[int]) -> "Tracks":
        """Return the same video with only the tracks that have these ids.

        Raises:
            MaskletError: An id belongs to no track.
        """
        if missing := [id for id in ids if id not in self._tracks]:
            raise MaskletError(f"{self.video.name} has no track {missing[0]}")
        return self.with_tracks(self.classes, (self[id] for id in ids))

    def sample(self, indices: Sequence[int]) -> "Tracks":
        """Return a shorter video of only some frames, with the tracks that are visible in them.

        Args:
            indices: The indices of the frames to keep, in ascending order.
        """
        video = replace(
            self.video,
            times=self.video.times[list(indices)],
            frame_names=self.video.frame_names and [self.video.frame_names[index] for index in indices],
            frame_numbers=[self.video.frame_number(index) for index in indices],
        )

        def read(start: int, stop: int) -> Iterator[MaskRow]:
            for new_index, index in enumerate(indices[start:stop], start):
                yield from (row._replace(frame=new_index) for row in self._read(index, index + 1))

        frames_by_track: dict[int | None, list[int]] = {}
        for row in read(0, len(indices)):
            frames_by_track.setdefault(row.track, []).append(row.frame)
        tracks = (
            replace(track, first_frame=frames[0], last_frame=frames[-1], num_frames=len(frames))
            for track in self
            if (frames := frames_by_track.get(track.id))
        )
        return Tracks(video, self.classes, tracks, read)

    def with_video(self, video: VideoInfo) -> "Tracks":
        """Return the same tracks and masks with another description of their video."""
        return Tracks(video, self.classes, self, self._read)

    def with_tracks(self, classes: Sequence[str], tracks: Iterable[Track]) -> "Tracks":
        """Return the same masks under other classes and tracks, whose ids must be among the present ones."""
        return Tracks(self.video, classes, tracks, self._read)

    def ignoring(self, should_ignore: Callable[[MaskRow], bool]) -> "Tracks":
        """Return the same tracks, with the masks that a function picks turned into ignore regions.

        Each track's frame counts still include those masks, until `sample` counts anew.
        """

        def read(start: int, stop: int) -> Iterator[MaskRow]:
            for row in self._read(start, stop):
                yield row._replace(track=None) if row.track in self._tracks and should_ignore(row) else row

        return Tracks(self.video, self.classes, self, read)

    def masks_by_track(self) -> dict[int, dict[int, Rle]]:
        """Read all masks into memory, and return them by track id and then by frame index."""
        masks: dict[int, dict[int, Rle]] = {id: {} for id in self._tracks}
        for row in self._read(0, self.video.num_frames):
            if row.track in masks:
                masks[row.track][row.frame] = row.mask
        return masks

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Yield the frames in order, empty ones too.

        Args:
            start: The index of the first frame.
            stop: The index after the last frame, or None to go to the end.
        """
        indices = range(self.video.num_frames)[start:stop]
        groups = groupby(self._read(indices.start, indices.stop), key=attrgetter("frame"))
        next_index, next_rows = next(groups, (None, ()))
        for index in indices:
            rows = []
            if next_index == index:
                rows = list(next_rows)
                next_index, next_rows = next(groups, (None, ()))
            yield self._frame(index, rows)

    def _frame(self, index: int, rows: list[MaskRow]) -> Frame:
        visible = sorted([row for row in rows if row.track in self._tracks], key=attrgetter("track"))
        _, ids, masks, scores, origins, boxes = zip(*visible, strict=True) if visible else ((),) * 6
        ignore = tuple([row.mask for row in rows if row.track is None])
        tracks = tuple([self._tracks[id] for id in ids])
        number = self.video.frame_number(index)
        time = float(self.video.times[index])
        return Frame(
            self.video, self.classes, index, number, time, tracks, masks, scores, origins, ignore, boxes
        )
