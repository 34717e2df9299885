"""Tracks as lists of spans, and the corrections that rearrange them. No correction touches a mask."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from masklet.errors import MaskletError
from masklet.structures.tracks import MaskRow, Track


class Span(NamedTuple):
    """A range of a tracklet's frames that belongs to a track, and the strength of the link into it."""

    track: int
    tracklet: int
    first_frame: int
    last_frame: int
    strength: float | None

    def within(self, first: int, last: int) -> list["Span"]:
        """Return the span's part from frame `first` to `last`, in a list that is empty if there is none."""
        first, last = max(first, self.first_frame), min(last, self.last_frame)
        return [self._replace(first_frame=first, last_frame=last)] if first <= last else []


def track_assigner(spans: Iterable[Span]) -> Callable[[Iterable[MaskRow]], Iterator[MaskRow]]:
    """Return a function that maps mask rows from tracklet ids to track ids, and drops those in no span."""
    by_tracklet = defaultdict[int | None, list[Span]](list)
    for span in spans:
        by_tracklet[span.tracklet].append(span)

    def assign(rows: Iterable[MaskRow]) -> Iterator[MaskRow]:
        return (
            row._replace(track=span.track)
            for row in rows
            for span in by_tracklet.get(row.track, ())
            if span.first_frame <= row.frame <= span.last_frame
        )

    return assign


CORRECTION_KINDS = "merge", "split", "relabel", "delete"


class Correction(NamedTuple):
    """A correction is one step in the log of a user's edits.

    By its `kind`, it merges `other` into `track`, splits `other` off `track` at the index `frame`, relabels
    `track` as `label`, or deletes `track`.
    """

    step: int
    kind: str
    track: int
    other: int = 0
    frame: int = 0
    label: str = ""

    def __str__(self) -> str:
        return {
            "merge": f"merged {self.other} into {self.track}",
            "split": f"split {self.other} off {self.track}",
            "relabel": f"relabelled {self.track} as {self.label}",
            "delete": f"deleted {self.track}",
        }[self.kind]


class TrackTable:
    """Holds each track and its spans in time order, by id, and applies corrections to them.

    `frames_with_mask` returns those of a span. `numbers` has each frame's number in the source,
    for messages.
    """

    def __init__(
        self,
        tracks: Iterable[Track],
        spans: Iterable[Span],
        frames_with_mask: Callable[[Span], Sequence[int]],
        numbers: Sequence[int],
    ) -> None:
        self.tracks = {track.id: track for track in tracks}
        self.spans: dict[int, list[Span]] = {id: [] for id in self.tracks}
        for span in sorted(spans, key=lambda span: span.first_frame):
            if span.track in self.spans:
                self.spans[span.track].append(span)
        self.next_id = max(self.tracks, default=0) + 1
        self.corrections: list[Correction] = []
        self._frames_with_mask = frames_with_mask
        self._frame_numbers = numbers

    def apply(self, correction: Correction) -> None:
        """Apply a correction. If it is invalid, raise `MaskletError` and change nothing."""
        track = self._track(correction.track)
        match correction.kind:
            case "merge":
                self._merge(track, self._track(correction.other))
            case "split":
                self._split(track, correction.frame, correction.other)
            case "relabel":
                label = correction.label
                self._put(replace(track, label=label, scores={label: 1.0}), self.spans[track.id])
            case "delete":
                del self.tracks[track.id], self.spans[track.id]
        self.corrections.append(correction)

    def shared_frames(self, one: int, other: int) -> list[int]:
        """Return the frames in which both tracks have a mask, in order."""
        shared: list[int] = []
        for other_span in self.spans[other]:
            for span in self.spans[one]:
                for overlap in span.within(other_span.first_frame, other_span.last_frame):
                    other_overlap = overlap._replace(tracklet=other_span.tracklet)
                    shared += set(self._frames_with_mask(overlap)) & set(
                        self._frames_with_mask(other_overlap)
                    )
        return sorted(shared)

    def _merge(self, track: Track, other: Track) -> None:
        if track is other:
            raise MaskletError(f"track {track.id} cannot be merged with itself")
        if shared := self.shared_frames(track.id, other.id):
            first, last = self._frame_numbers[shared[0]], self._frame_numbers[shared[-1]]
            where = f"frame {first}" if first == last else f"{len(shared)} frames from {first} to {last}"
            raise MaskletError(
                f"tracks {track.id} and {other.id} both show in {where}, so they cannot be one object. "
                "If a part of one is wrong, split it off first"
            )
        merged = replace(
            track,
            confidence=(track.saliency + other.saliency) / (track.num_frames + other.num_frames),
            first_frame=min(track.first_frame, other.first_frame),
            last_frame=max(track.last_frame, other.last_frame),
            num_frames=track.num_frames + other.num_frames,
        )
        del self.tracks[other.id]
        self._put(merged, self.spans[track.id] + self.spans.pop(other.id))

    def _split(self, track: Track, frame: int, new_id: int) -> None:
        if not track.first_frame < frame <= track.last_frame:
            first, last = self._frame_numbers[track.first_frame], self._frame_numbers[track.last_frame]
            raise MaskletError(
                f"track {track.id} shows from frame {first} to {last}, so a split there leaves one side empty"
            )
        spans = self.spans[track.id]
        self.next_id = max(self.next_id, new_id + 1)
        for id, first, last in ((track.id, 0, frame - 1), (new_id, frame, track.last_frame)):
            parts = [part for span in spans for part in span.within(first, last)]
            frames = [frame for part in parts for frame in self._frames_with_mask(part)]
            parts[0] = parts[0]._replace(strength=None)
            side = replace(
                track, id=id, first_frame=min(frames), last_frame=max(frames), num_frames=len(frames)
            )
            self._put(side, parts)

    def _track(self, id: int) -> Track:
        if id not in self.tracks:
            raise MaskletError(f"there is no track {id}")
        return self.tracks[id]

    def _put(self, track: Track, spans: Iterable[Span]) -> None:
        """Add or replace a track and its spans, and mark it as corrected."""
        self.tracks[track.id] = replace(track, corrected=True)
        own_spans = (span._replace(track=track.id) for span in spans)
        self.spans[track.id] = sorted(own_spans, key=lambda span: span.first_frame)
