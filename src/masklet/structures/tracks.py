"""`Tracks`: the objects of one video, whether a method found them or a file of annotations lists them."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from masklet.errors import MaskletError
from masklet.structures.masks import Rle

if TYPE_CHECKING:
    import supervision

DEFAULT_FPS = 24
"""The rate of frames that bring no times of their own."""

NO_CLASS = "object"
"""The label of every track from a format without classes."""


class Origin(StrEnum):
    """Where a mask came from."""

    DETECTED = "detected"
    """The detector saw the object in this frame."""
    FILLED = "filled"
    """The detector missed it. The segmenter found it where the neighbouring frame led."""
    PROPAGATED = "propagated"
    """The detector didn't look at this frame. The mask follows from the keyframes around it."""
    FOLLOWED = "followed"
    """The user drew a box around the object, here or in another frame, and the segmenter followed it."""
    IMPORTED = "imported"
    """A file of annotations or of another tool's results."""


@dataclass(frozen=True, eq=False)
class VideoInfo:
    """The video that tracks belong to. Its size is the upright one, which every mask has."""

    name: str
    height: int
    width: int
    times: NDArray[np.float64] = field(repr=False)
    """Each frame's time in seconds, from the first frame."""
    frame_names: Sequence[str] | None = field(default=None, repr=False)
    """Each frame's file name, if the video is a folder of pictures."""
    source: Path | None = None
    fingerprint: str | None = field(default=None, repr=False)
    frame_numbers: Sequence[int] | None = field(default=None, repr=False)
    """Each frame's number in the source, if these are only some of its frames."""
    open_ended: bool = False
    """The file gave no length, so the frames stop at the last mask."""
    own_times: bool = False
    """Its times are those of the source file, whose sound therefore fits them."""

    @property
    def num_frames(self) -> int:
        return len(self.times)

    @property
    def counts_from_one(self) -> bool:
        """Whether its first frame's file is number 1, as in MOTSChallenge."""
        return self.frame_stem(0).lstrip("0") == "1"

    def describe(self) -> str:
        return f"{self.num_frames} frames of {self.width}×{self.height}"

    def frame_number(self, index: int) -> int:
        return self.frame_numbers[index] if self.frame_numbers else index

    def frame_index(self, number: int) -> int | None:
        """Of the source's frame with that number, if it is among these."""
        index = bisect_left(self.frame_numbers, number) if self.frame_numbers else number
        return index if index < self.num_frames and self.frame_number(index) == number else None

    def frame_stem(self, index: int) -> str:
        """What exports call a frame: its own file's stem, or else its number."""
        return Path(self.frame_names[index]).stem if self.frame_names else f"{self.frame_number(index):05d}"


@dataclass(frozen=True)
class Track:
    """One object, from its first frame to its last."""

    id: int
    label: str
    confidence: float
    """How sure the method is that this is an object, in [0, 1], whatever the video's length."""
    first_frame: int
    last_frame: int
    num_frames: int
    """The number of frames in which it has a mask."""
    scores: Mapping[str, float] = field(repr=False, hash=False)
    """Each class's score, averaged over the track. `label` has the highest."""
    benchmark_scores: Mapping[str, float] = field(repr=False, hash=False)
    """The classes under which a YouTube-VIS submission lists it, with its score for each."""
    crowd: bool = False
    """In ground truth: many objects under one mask."""
    area: float | None = field(default=None, repr=False)
    """In ground truth: the mean area that the file states, which decides its size class in AP."""
    corrected: bool = field(default=False, repr=False)
    """A user has merged, split or relabelled it."""

    @property
    def saliency(self) -> float:
        """UnOVOST's rank of a track: the sum of its confidence over its frames."""
        return self.confidence * self.num_frames


def length_weighted(scores: Mapping[str, float], share_of_frames: float) -> dict[str, float]:
    """The 2019 winner's benchmark scores: absent frames count as 0, and all above 0.0001 are listed."""
    return {
        label: weighted for label, score in scores.items() if (weighted := score * share_of_frames) > 1e-4
    }


class MaskRow(NamedTuple):
    """One mask, as readers supply it. With no track, it is a region that scoring ignores."""

    frame: int
    track: int | None
    mask: Rle
    score: float = 1.0
    origin: Origin = Origin.IMPORTED


@dataclass(frozen=True, repr=False)
class Frame:
    """The objects in one frame, as columns of equal length in order of id. Masks may overlap."""

    video: VideoInfo
    classes: tuple[str, ...]
    index: int
    """Its place among the frames that were tracked."""
    number: int
    """Its place in the source. The two differ after a `start`, or where live frames were skipped."""
    time: float
    """Seconds since the source's first frame."""
    tracks: tuple[Track, ...]
    masks: tuple[Rle, ...]
    scores: tuple[float, ...]
    origins: tuple[Origin, ...]
    ignore: tuple[Rle, ...] = ()
    """In ground truth: regions where predictions are neither right nor wrong."""

    def __post_init__(self) -> None:
        if not len(self.tracks) == len(self.masks) == len(self.scores) == len(self.origins):
            raise ValueError("a frame's columns must have the same length")

    def __len__(self) -> int:
        return len(self.tracks)

    def __repr__(self) -> str:
        return f"Frame(index={self.index}, time={self.time:.3f}, ids={self.ids})"

    @property
    def ids(self) -> tuple[int, ...]:
        return tuple(track.id for track in self.tracks)

    @property
    def boxes(self) -> NDArray[np.float32]:
        """(n, 4): x0, y0, x1, y1 in pixels. x1 and y1 lie just outside the mask."""
        boxes = coco.toBbox([mask.to_coco() for mask in self.masks]).reshape(-1, 4).astype(np.float32)
        boxes[:, 2:] += boxes[:, :2]
        return boxes

    def disjoint(self) -> "Frame":
        """The frame with each shared pixel left to the more confident track. Objects left with none are gone.

        A mask's own score would hand the pixels back and forth from frame to frame.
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
        """The frame as the `supervision` package has it, which must be installed."""
        import supervision

        masks = np.array([mask.to_array() for mask in self.masks], bool)
        return supervision.Detections(
            xyxy=self.boxes,
            mask=masks.reshape(len(self), self.video.height, self.video.width),
            confidence=np.array([track.confidence for track in self.tracks], np.float32),
            class_id=np.array([self.classes.index(track.label) for track in self.tracks], int),
            tracker_id=np.array(self.ids, int),
            data={"class_name": np.array([track.label for track in self.tracks], str)},
        )


class Tracks:
    """A small table of tracks, whose masks are read only as `frames` is iterated.

    Iterating gives each `Track` in order of id, and `tracks[id]` gives one. `classes` are all the labels
    that a track could have had. `read(start, stop)` yields the rows of those frames, in order of frame.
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

    def __len__(self) -> int:
        return len(self._tracks)

    def __iter__(self) -> Iterator[Track]:
        return iter(self._tracks.values())

    def __getitem__(self, id: int) -> Track:
        return self._tracks[id]

    def __repr__(self) -> str:
        return f"Tracks({self.video.name!r}, tracks={len(self)}, frames={self.video.num_frames})"

    def select(self, ids: Collection[int]) -> "Tracks":
        """The same video with only these tracks."""
        if lacking := [id for id in ids if id not in self._tracks]:
            raise MaskletError(f"{self.video.name} has no track {lacking[0]}")
        return self.with_tracks(self.classes, (self[id] for id in ids))

    def sample(self, indices: Sequence[int]) -> "Tracks":
        """A shorter video of only these frames, in rising order, with the tracks that show in them."""
        video = replace(
            self.video,
            times=self.video.times[list(indices)],
            frame_names=self.video.frame_names and [self.video.frame_names[index] for index in indices],
            frame_numbers=[self.video.frame_number(index) for index in indices],
        )

        def read(start: int, stop: int) -> Iterator[MaskRow]:
            for place, index in enumerate(indices[start:stop], start):
                yield from (row._replace(frame=place) for row in self._read(index, index + 1))

        shown: dict[int | None, list[int]] = {}
        for row in read(0, len(indices)):
            shown.setdefault(row.track, []).append(row.frame)
        tracks = (
            replace(track, first_frame=frames[0], last_frame=frames[-1], num_frames=len(frames))
            for track in self
            if (frames := shown.get(track.id))
        )
        return Tracks(video, self.classes, tracks, read)

    def with_video(self, video: VideoInfo) -> "Tracks":
        """The same tracks, told more about their video."""
        return Tracks(video, self.classes, self, self._read)

    def with_tracks(self, classes: Sequence[str], tracks: Iterable[Track]) -> "Tracks":
        """The same masks under another table, whose ids are among these."""
        return Tracks(self.video, classes, tracks, self._read)

    def ignoring(self, doubtful: Callable[[MaskRow], bool]) -> "Tracks":
        """With these masks as regions to ignore. The table still counts them, until `sample` counts anew."""

        def read(start: int, stop: int) -> Iterator[MaskRow]:
            for row in self._read(start, stop):
                yield row._replace(track=None) if row.track in self._tracks and doubtful(row) else row

        return Tracks(self.video, self.classes, self, read)

    def masks_by_track(self) -> dict[int, dict[int, Rle]]:
        """All masks at once: by id, then by frame."""
        masks: dict[int, dict[int, Rle]] = {id: {} for id in self._tracks}
        for row in self._read(0, self.video.num_frames):
            if row.track in masks:
                masks[row.track][row.frame] = row.mask
        return masks

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Every frame from `start` up to but not including `stop`, empty ones too."""
        indices = range(self.video.num_frames)[start:stop]
        groups = groupby(self._read(indices.start, indices.stop), key=attrgetter("frame"))
        ahead = next(groups, None)
        for index in indices:
            rows = []
            if ahead and ahead[0] == index:
                rows, ahead = list(ahead[1]), next(groups, None)
            yield self._frame(index, rows)

    def _frame(self, index: int, rows: list[MaskRow]) -> Frame:
        shown = sorted([row for row in rows if row.track in self._tracks], key=attrgetter("track"))
        _, ids, masks, scores, origins = zip(*shown, strict=True) if shown else ((),) * 5
        ignore = tuple([row.mask for row in rows if row.track is None])
        tracks = tuple([self._tracks[id] for id in ids])
        when = index, self.video.frame_number(index), float(self.video.times[index])
        return Frame(self.video, self.classes, *when, tracks, masks, scores, origins, ignore)
