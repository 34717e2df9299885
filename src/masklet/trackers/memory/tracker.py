"""The memory tracker on one window: forwards through its keyframes, and back from each arrival."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from itertools import count, pairwise

from masklet.config import TrackingConfig
from masklet.models import Detector, VideoSegmenter
from masklet.models.protocols import SavedDetections, detect
from masklet.structures.detections import SURE, Detections
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.region import Region
from masklet.structures.tracklets import Observation, TrackerState, Tracklets
from masklet.structures.tracks import Origin
from masklet.trackers.changes import ChangeDetector
from masklet.trackers.memory.active_track import ActiveTrack
from masklet.trackers.memory.association import associate, credited
from masklet.trackers.memory.detection import Preview, SavedWindowDetector, WindowDetector, usable
from masklet.trackers.memory.schedule import can_coast, plan_around_entries, plan_keyframes
from masklet.trackers.memory.timeline import Stretch, Timeline
from masklet.utils.cores import sharing_cores, sharing_executor

_FILLING_THREADS = 2


class MemoryTracker:
    """A `Tracker` that holds each detected object by the segmenter's video memory."""

    def __init__(
        self,
        detector: Detector | SavedDetections,
        segmenter: VideoSegmenter,
        config: TrackingConfig,
        region: Region | None = None,
    ) -> None:
        self.region = region
        self.detector = detector
        self.segmenter = segmenter
        self.config = config
        self.identity = f"{detector.identity}, {segmenter.identity}, {config}"
        self.previewed: Preview | None = None
        self._pool = sharing_executor(_FILLING_THREADS)

    @property
    def labels(self) -> Sequence[str]:
        return self.detector.labels

    def preview(self, frame: DecodedFrame) -> None:
        """Start the detector on a video's first frame, while the rest of its window is decoded."""
        if not isinstance(self.detector, SavedDetections):
            self.previewed = Preview(frame, self._pool.submit(detect, self.detector, [frame.image]))

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Callable[[], Tracklets], TrackerState]:
        """Go forwards through a window, which is all that the next one waits for, and defer the rest."""
        if not (state and window.before):  # nothing but the ids goes on past a cut
            state = {"next_id": state["next_id"] if state else 0, "tracks": [], "survey_time": None}
        has_parallel_work = not window.frames[-1].latest  # in a live source's few frames, each step waits
        with sharing_cores(has_parallel_work), sharing_executor(1, has_parallel_work) as ahead:
            work = _WindowWork(self, window, state, ahead, self._pool)
            work.forwards(advance)
        return work.finish, work.state()


class _WindowWork:
    """The steps of `MemoryTracker.track`, and what they share.

    The detector works `ahead` of them, and the `pool` fills frames behind.
    """

    def __init__(
        self, tracker: MemoryTracker, window: Window, state: TrackerState, ahead: Executor, pool: Executor
    ) -> None:
        self._window = window
        self._pool = pool
        self._config = config = tracker.config
        self._region = tracker.region
        area = tracker.region.mask(window.frames[0]) if tracker.region else None
        self._changes = ChangeDetector(window, config.change_levels, area)
        self._timeline = Timeline(tracker.segmenter, self._changes, config)
        self._detector: WindowDetector | SavedWindowDetector
        if isinstance(tracker.detector, SavedDetections):
            self._keyframes = plan_around_entries(window, tracker.detector, config)
            self._detector = SavedWindowDetector(tracker.detector)
        else:
            self._keyframes = plan_keyframes(window, self._changes, config)
            due = [index for index, is_due in self._keyframes.items() if is_due]
            self._detector = WindowDetector(
                tracker.detector, window, due, state["survey_time"], config, ahead, tracker.previewed, area
            )
        self._filling: list[Future[None]] = []
        self._new_ids = count(state["next_id"])
        self._alive = list(map(ActiveTrack.from_json, state["tracks"]))
        self._arrivals: dict[int, list[ActiveTrack]] = defaultdict(list)  # by the keyframe that started them
        self._detections: dict[int, dict[int, Detections]] = {}  # by frame and id: one row
        self._unconfirmed: dict[int, ActiveTrack] = {}  # by id: those that ended with a single detection
        self._disowned: set[int] = set()  # those that went undetected for too long
        self._timeline.add(window.frames[0].index - 1, [t for t in self._alive if not t.is_hidden])

    def forwards(self, advance: Callable[[], None]) -> None:
        """Take the tracks from keyframe to keyframe, while other threads fill the frames between."""
        done = self._window.frames[0].index - 1
        last_keyframes = {track.id: done for track in self._alive}
        stretches = []
        for index, is_due in self._keyframes.items():
            time = self._changes.frames[index].time
            coasting = set() if is_due else can_coast(self._alive, time, self._config)
            ids_by_start = defaultdict(set)
            for id in {track.id for track in self._alive} - coasting:
                ids_by_start[last_keyframes[id]].add(id)
            stretches += [Stretch(start, index, ids) for start, ids in sorted(ids_by_start.items())]
            self._step(index, is_due, coasting)
            last_keyframes |= {track.id: index for track in self._alive if track.id not in coasting}
            if is_due or index == self._window.frames[-1].index:
                false_positives = self._false_positives()
                stretches = [each._replace(ids=each.ids - false_positives) for each in stretches]
                self._filling.append(self._pool.submit(self._timeline.fill, stretches))
                stretches = []
            for _ in range(done, done := index):
                advance()

    def finish(self) -> Tracklets:
        """Complete the tracks behind the forward pass, and return them. This leaves the `state` as it is."""
        for job in self._filling:
            job.result()
        self._backwards()
        self._extend()
        tracklets: Tracklets = defaultdict(list)
        for frame in self._window.frames:
            for id, track in self._timeline.present[frame.index].items():
                tracklets[id].append(self._observation(frame.index, track))
        return dict(sorted(tracklets.items()))

    def _backwards(self) -> None:
        """Drop the false positives, and trace each other new track back through the earlier keyframes."""
        self._timeline.remove(false_positives := self._false_positives())
        before = self._window.frames[0].index - 1
        tracks: list[ActiveTrack] = []
        stretches = []
        for last, first in pairwise(reversed([before, *self._keyframes])):
            tracks += [track for track in self._arrivals[last] if track.id not in false_positives]
            stretches.append([Stretch(first, last, {track.id for track in tracks})])
            tracks = self._timeline.trace(tracks, first) if first > before else []
        list(self._pool.map(self._timeline.fill, stretches))

    def _extend(self) -> None:
        """Follow each track past its ends, both ways, unless the detector has disowned it."""
        self._timeline.extend(indices := [frame.index for frame in self._window.frames], self._disowned)
        self._timeline.extend(reversed(indices), set())

    def state(self) -> TrackerState:
        tracks = [track.to_json() for track in self._alive]
        return {"next_id": next(self._new_ids), "tracks": tracks, "survey_time": self._detector.survey_time}

    def _step(self, index: int, is_due: bool, coasting: set[int]) -> None:
        """Find the live tracks in a keyframe and, if the detector is due, start new ones."""
        sought = [track for track in self._alive if track.id not in coasting]
        # What was detected only once may be a part of another object, which only recalling it shows.
        still, moved = self._timeline.split_by_stillness([t for t in sought if t.num_detections > 1], index)
        moved += [track for track in sought if track.num_detections == 1]
        engine = self._timeline.engine(index, still)
        claims = engine.recall(moved)
        if is_due:
            found = usable(self._detector.detect(engine.frame, self._alive), engine.frame, self._region)
            claims, rows = associate(engine, self._alive, claims, found, self._new_ids)
            self._detections[index] = {id: found[[row]] for id, row in rows.items()}
        shown = [*still, *engine.commit(claims)]
        if is_due:
            shown = [self._after_detector(index, track) for track in shown]
        self._disowned |= {track.id for track in shown if track.credit_seconds < 0}
        self._timeline.add(index, [track for track in shown if track.id not in self._disowned])

        tracks = {track.id: replace(track, is_hidden=track.id not in coasting) for track in self._alive}
        tracks |= {track.id: track for track in shown}
        self._alive = [
            track for track in tracks.values() if not track.has_expired(engine.frame.time, self._config)
        ]
        alive = {track.id for track in self._alive}
        self._unconfirmed |= {
            id: track for id, track in tracks.items() if id not in alive and track.num_detections < 2
        }

    def _after_detector(self, index: int, track: ActiveTrack) -> ActiveTrack:
        is_new = not track.num_detections
        track = credited(track, self._detections[index].get(track.id), self._config)
        if is_new:
            velocity = self._changes.velocity(index, track.mask)
            track = replace(track, motion=replace(track.motion, velocity=velocity))
            self._arrivals[index].append(track)
        return track

    def _false_positives(self) -> set[int]:
        """Return the tracks that began here and ended with one detection, but for sure ones that left."""
        arrivals = {track.id for tracks in self._arrivals.values() for track in tracks}
        doubtful = {id for id, t in self._unconfirmed.items() if not (t.is_hidden and t.score >= SURE)}
        return arrivals & doubtful

    def _observation(self, index: int, track: ActiveTrack) -> Observation:
        if index not in self._detections:
            return Observation(index, track.mask, track.score, Origin.PROPAGATED)
        if (detection := self._detections[index].get(track.id)) is None:
            return Observation(index, track.mask, track.score, Origin.FILLED)
        score = float(detection.confidences[0]) * track.quality
        return Observation(index, track.mask, score, Origin.DETECTED, detection.class_scores[0])
