"""The stages of a run that depend on its tracker: decoding, tracking, describing and linking."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain

import numpy as np

from masklet.errors import MaskletError
from masklet.linking import Linker, TrackletFeatures
from masklet.linking.building import link_and_label
from masklet.linking.feature_extractor import FeatureExtractor
from masklet.pipeline.session import RunSession
from masklet.settings import Settings
from masklet.store import Store
from masklet.store.track_table import Span
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.region import Region
from masklet.structures.tracklets import Observation, TrackerState, Tracklets
from masklet.structures.tracks import Origin, Track
from masklet.trackers.protocol import Tracker, check_tracklets, finished
from masklet.utils.lockstep import map_in_lockstep
from masklet.utils.progress import Progress
from masklet.vocabulary import Vocabulary


class Stages:
    """Runs a tracker on windows of at most `window_frames`, for its masks alone. Subclasses add linking."""

    def __init__(self, tracker: Tracker, classes: Sequence[str], window_frames: int) -> None:
        self.tracker = tracker
        self.classes = classes
        self.window_frames = window_frames

    def decode(self, session: RunSession, progress: Progress | None) -> Iterator[DecodedFrame]:
        """Return the frames that are left to track, once the session has a store for them."""
        frames = session.decode()
        first = next(frames)
        self._check_frame(first)
        session.begin(first, self.classes)
        if session.video.path and not session.frames_done and hasattr(self.tracker, "preview"):
            self.tracker.preview(first := first.with_square_pixels())
        return chain([first], frames)

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Callable[[], Tracklets], TrackerState]:
        """Run the tracker on a window.

        Return a function that gives its tracklets, checked, and its state as a resumed run would read it.
        """
        given, state = self.tracker.track(window, state, advance)

        def finish() -> Tracklets:
            tracklets = finished(given)
            check_tracklets(tracklets, window, len(self.tracker.labels))
            return {int(id): kept for id, each in tracklets.items() if (kept := self._kept(window, each))}

        try:
            return finish, json.loads(json.dumps(state))
        except (TypeError, ValueError) as error:
            raise MaskletError(f"a tracker's state must be of JSON's types: {error}") from error

    def describe(self, window: Window, tracklets: Tracklets, store: Store) -> dict[int, bytes]:
        """Return the serialized features of the window's tracklets, from their first frames up to here."""
        return {}

    def link(self, store: Store, among: Collection[int] | None = None) -> tuple[list[Track], list[Span]]:
        """Make tracks of all the stored tracklets, or only of those `among`."""
        return [], []

    def _check_frame(self, first: DecodedFrame) -> None:
        """Raise `MaskletError` if the settings don't fit the video, before any result is replaced."""

    def _kept(self, window: Window, observations: Sequence[Observation]) -> list[Observation]:
        """Return those of a tracklet's observations that are to be stored."""
        return list(observations)


class LinkingStages(Stages):
    """Extracts each tracklet's features as it grows, and at the end links and labels the tracklets."""

    def __init__(
        self,
        tracker: Tracker,
        extractor: FeatureExtractor,
        wanted_classes: Sequence[str],
        linker: Linker,
        settings: Settings,
        window_frames: int,
    ) -> None:
        super().__init__(tracker, extractor.vocabulary.classes, window_frames)
        self._extractor = extractor
        self._wanted_classes = wanted_classes
        self._linker = linker
        self._settings = settings
        self._region = Region(settings.corners) if settings.corners else None

    def _check_frame(self, first: DecodedFrame) -> None:
        if self._region:
            self._region.mask(first.with_square_pixels())

    def _kept(self, window: Window, observations: Sequence[Observation]) -> list[Observation]:
        region, frame = self._region, window.frames[0]
        return [o for o in observations if not region or region.holds(np.array([o.mask.box]), frame).item()]

    def describe(self, window: Window, tracklets: Tracklets, store: Store) -> dict[int, bytes]:
        def serialized(id: int, observations: Sequence[Observation]) -> bytes:
            if any(each.origin is Origin.DETECTED and each.class_scores is None for each in observations):
                raise MaskletError(f"tracklet {id} needs `Observation.class_scores` wherever it was detected")
            features = self._extractor(window, observations, len(self.tracker.labels))
            if earlier := store.features(id):
                features = TrackletFeatures.from_bytes(earlier) + features
            return features.to_bytes()

        return dict(zip(tracklets, map_in_lockstep(serialized, tracklets, tracklets.values()), strict=True))

    def link(self, store: Store, among: Collection[int] | None = None) -> tuple[list[Track], list[Span]]:
        stored = store.all_features() if among is None else ((id, store.features(id)) for id in among)
        return link_and_label(
            *self._labelling(store, {id: TrackletFeatures.from_bytes(data) for id, data in stored if data}),
            self._settings.min_confidence,
            self._linker,
            store.num_frames,
            self._settings.max_objects,
        )

    def _labelling(
        self, store: Store, tracklets: dict[int, TrackletFeatures]
    ) -> tuple[dict[int, TrackletFeatures], Vocabulary, Collection[str]]:
        """Return the tracklets to label, the vocabulary of their scores, and the classes to keep."""
        return tracklets, self._extractor.vocabulary, self._wanted_classes
