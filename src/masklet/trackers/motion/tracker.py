"""Following the blobs of a fixed camera's foreground, with the segmenter's memory where animals touch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from masklet.config import TrackingConfig
from masklet.models import VideoSegmenter
from masklet.models.candidates import mask_boxes
from masklet.structures.boxes import box_centre
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.masks import Mask
from masklet.structures.tracklets import Observation, TrackerState, Tracklets
from masklet.trackers.memory.active_track import ActiveTrack
from masklet.trackers.memory.claims import Claim
from masklet.trackers.memory.engine import FrameEngine
from masklet.trackers.motion.assignment import assign
from masklet.trackers.motion.dividing import divide, split
from masklet.trackers.motion.foreground import Blob, Foreground
from masklet.utils.prefetch import prefetch

_ONE_CLASS = np.ones(1, np.float32)
_FIRST_CONFIDENCE = 0.2
_CONFIRMING_SECONDS = 0.4  # in which a new track's confidence rises by 1, so that a flicker stays doubtful
_FULL_SIZE = 0.5  # a smaller animal, in usual bodies, has a lower score
_STILL_IOU = 0.97
_MAX_UNRECALLED_SECONDS = 1.0
_MAX_FRAGMENT_GAP = 0.5  # between two blobs of one animal, in the square root of its area


class MotionTracker:
    """A `Tracker` of one video's foreground. An animal that is alone has its blob for a mask, at no network.

    With `max_objects` the arena is closed: no animal is given up, and what appears is one that was missing.
    """

    def __init__(
        self,
        foreground: Foreground,
        segmenter: VideoSegmenter,
        config: TrackingConfig,
        label: str,
        max_objects: int | None,
    ) -> None:
        self._foreground = foreground
        self._segmenter = segmenter
        self._config = config
        self._max_objects = max_objects
        self._count = max_objects or foreground.count
        self.labels = [label]
        self.identity = f"motion, {segmenter.identity}, {config}, {max_objects}"

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Tracklets, TrackerState]:
        tracks = {track.id: track for track in map(ActiveTrack.from_json, state["tracks"] if state else ())}
        new_ids = count(state["next_id"] if state else 0)
        tracklets: Tracklets = defaultdict(list)
        all_blobs = prefetch(self._foreground.blobs(frame.image) for frame in window.frames)
        for previous, frame, blobs in zip(
            [window.before, *window.frames], window.frames, all_blobs, strict=False
        ):
            tracks = self._step(previous, frame, blobs, tracks, new_ids)
            for id, track in tracks.items():
                if not track.is_hidden:
                    scores = track.score * _ONE_CLASS
                    tracklets[id].append(
                        Observation(frame.index, track.mask, track.score, class_scores=scores)
                    )
            advance()
        return tracklets, {"tracks": [track.to_json() for track in tracks.values()], "next_id": next(new_ids)}

    def _step(
        self,
        previous: DecodedFrame | None,
        frame: DecodedFrame,
        blobs: list[Blob],
        tracks: dict[int, ActiveTrack],
        new_ids: Iterator[int],
    ) -> dict[int, ActiveTrack]:
        """Return the live tracks by id, after one more frame."""
        expected = {id: _expected_mask(track, frame.time) for id, track in tracks.items()}
        groups = _with_fragments_joined(dict(zip(blobs, assign(expected, blobs), strict=True)), expected)
        shown = []
        for blob, arrivals in self._fill_vacancies(groups, tracks, new_ids).items():
            members = [tracks[id] for id in groups[blob]]
            places = [expected[id] for id in groups[blob]]
            members += [self._arriving(frame, id, blob, tracks.get(id)) for id in arrivals]
            if len(members) < 2:
                members, masks = [replace(track, memories=()) for track in members], [blob.mask]
            elif arrivals or not previous:
                masks = split(blob, places, len(members))
            else:
                members, masks = self._tell_apart(previous, frame, blob, members, places)
            for rank, (track, mask) in enumerate(zip(members, masks, strict=False)):
                if mask.area:
                    shown.append(self._seen(track, frame, mask, blob, is_crowded=rank >= blob.capacity))
        after = {id: replace(track, is_hidden=True) for id, track in tracks.items()} | {
            t.id: t for t in shown
        }
        return {id: track for id, track in after.items() if self._is_alive(track, frame.time)}

    def _fill_vacancies(
        self, groups: dict[Blob, list[int]], tracks: dict[int, ActiveTrack], new_ids: Iterator[int]
    ) -> dict[Blob, list[int]]:
        """Return the ids that join each blob that has room: of animals that went missing, or else new ones.

        Once all of an arena's animals are known, one that vanishes as another appears has jumped. Until then,
        and only then, a large blob is taken for several.
        """
        placed = {id for ids in groups.values() for id in ids}
        missing = [
            track
            for id, track in tracks.items()
            if id not in placed and (self._max_objects or not (track.is_hidden or track.mask.is_truncated))
        ]
        arrivals: dict[Blob, list[int]] = {blob: [] for blob in groups}
        vacancies = [(rank, blob) for blob, ids in groups.items() for rank in range(len(ids), blob.capacity)]
        total = len(tracks)
        for rank, blob in sorted(vacancies, key=lambda vacancy: vacancy[0]):
            crowded = [(other, ids[-1]) for other, ids in groups.items() if len(ids) > other.capacity]
            if 0 < self._count <= total and missing:
                missing.sort(key=lambda track: -np.linalg.norm(track.motion.centre - blob.mask.centroid))
                arrivals[blob].append(missing.pop().id)
            elif total < self._count or not (rank or self._max_objects):
                arrivals[blob].append(next(new_ids))
                total += 1
            elif crowded and not rank and blob.size >= _FULL_SIZE:
                groups[crowded[0][0]].pop()
                arrivals[blob].append(crowded[0][1])
        return arrivals

    def _arriving(self, frame: DecodedFrame, id: int, blob: Blob, known: ActiveTrack | None) -> ActiveTrack:
        """Return a track that begins in a blob, or begins there anew."""
        track = ActiveTrack.expected_in(frame, id, np.array(blob.mask.box, float), _ONE_CLASS)
        confidence = known.confidence if known else _FIRST_CONFIDENCE if frame.index else 1.0
        return replace(track, confidence=confidence, credit_seconds=self._config.max_undetected_seconds)

    def _tell_apart(
        self,
        previous: DecodedFrame,
        frame: DecodedFrame,
        blob: Blob,
        tracks: Sequence[ActiveTrack],
        expected: Sequence[Mask],
    ) -> tuple[list[ActiveTrack], list[Mask]]:
        """Divide a blob by its animals' memories, and return them with newer ones, and their masks.

        An animal is first memorized when it comes to touch another, as it was in the frame before. While a
        blob keeps its shape, memory is asked only now and then.
        """
        is_fresh = all(t.memories and frame.time - t.memory_time < _MAX_UNRECALLED_SECONDS for t in tracks)
        if is_fresh and blob.mask.iou(Mask.union(last := [track.mask for track in tracks])) > _STILL_IOU:
            return list(tracks), divide(blob, last, last)
        earlier = FrameEngine(self._segmenter, previous, self._config)
        unknown = [track for track in tracks if not track.memories and not track.is_hidden]
        prompted = earlier.prompt(unknown, mask_boxes([track.mask for track in unknown]))
        tracks = _memorizing(tracks, earlier, [claim.redrawn(claim.track.mask) for claim in prompted])

        engine = FrameEngine(self._segmenter, frame, self._config)
        claims = {claim.track.id: claim for claim in engine.recall([t for t in tracks if t.memories])}
        masks = divide(blob, expected, [claims[t.id].mask if t.id in claims else None for t in tracks])
        redrawn = [
            claims[track.id].redrawn(mask)
            for track, mask in zip(tracks, masks, strict=True)
            if track.id in claims and mask.area
        ]
        return _memorizing(tracks, engine, redrawn), masks

    def _seen(
        self, track: ActiveTrack, frame: DecodedFrame, mask: Mask, blob: Blob, is_crowded: bool
    ) -> ActiveTrack:
        """Return a track with its new mask. One that its blob has no room for uses up its credit."""
        seconds = frame.time - track.motion.time
        size = blob.size * mask.area / blob.mask.area
        return replace(
            track.seen(frame, mask, min(size / _FULL_SIZE, 1), self._config),
            confidence=min(track.confidence + seconds / _CONFIRMING_SECONDS, 1),
            credit_seconds=track.credit_seconds - seconds
            if is_crowded
            else self._config.max_undetected_seconds,
        )

    def _is_alive(self, track: ActiveTrack, time: float) -> bool:
        is_known = self._max_objects and track.confidence == 1
        return bool(is_known) or not track.has_expired(time, self._config)


def _expected_mask(track: ActiveTrack, time: float) -> Mask:
    """Return a track's last mask, moved by its velocity unless it is hidden. It may reach past the frame."""
    shift = box_centre(track.motion.predict(time)) - track.motion.centre
    x, y = np.rint(shift * (not track.is_hidden)).astype(int).tolist()
    return replace(track.mask, x=track.mask.x + x, y=track.mask.y + y)


def _with_fragments_joined(groups: dict[Blob, list[int]], expected: dict[int, Mask]) -> dict[Blob, list[int]]:
    """Join each blob that no animal is in to that of one that was expected there, as behind a thin pole.

    Two that are too large for that, or that have drifted apart, are two animals that were taken for one.
    """
    for fragment in [blob for blob, ids in groups.items() if not ids]:
        for blob, ids in groups.items():
            if not any(3 * expected[id].intersection(fragment.mask) > fragment.mask.area for id in ids):
                continue
            is_near = blob.mask.dilated(_MAX_FRAGMENT_GAP * blob.mask.area**0.5).intersection(fragment.mask)
            if is_near and (fragment.size < _FULL_SIZE or blob.size + fragment.size < len(ids) + _FULL_SIZE):
                groups = {blob.joined(fragment) if key is blob else key: own for key, own in groups.items()}
                del groups[fragment]
                break
    return groups


def _memorizing(
    tracks: Sequence[ActiveTrack], engine: FrameEngine, claims: Sequence[Claim]
) -> list[ActiveTrack]:
    """Return tracks with the memories that some claims give them, and otherwise as they are."""
    after = {track.id: track for track in [*tracks, *engine.commit(claims)]}
    return [
        replace(track, memories=new.memories, memory_time=new.memory_time, is_anchored=new.is_anchored)
        for track, new in zip(tracks, after.values(), strict=True)
    ]
