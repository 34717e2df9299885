"""What a run does with one video, beside reading and storing it."""

from collections.abc import Callable, Collection, Iterator, Sequence

from masklet.linking import TrackletFeatures
from masklet.linking.building import link_and_label
from masklet.linking.feature_extractor import FeatureExtractor
from masklet.settings import Settings
from masklet.store import Store
from masklet.store.track_table import Span
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.tracklets import Tracklets
from masklet.structures.tracks import Track
from masklet.trackers.protocol import Tracker
from masklet.utils.progress import Progress
from masklet.video import Video
from masklet.video.shots import WINDOW_FRAMES

Reader = Callable[[int], Iterator[DecodedFrame]]
"""A video's frames from that index on."""


class Stages:
    """As it stands, it stores a method's masks and makes no tracks of them."""

    window_frames = WINDOW_FRAMES

    def __init__(self, method: Tracker, classes: Sequence[str]) -> None:
        self.method, self.classes = method, classes

    def frames(self, video: Video, read: Reader, first: int) -> Iterator[DecodedFrame]:
        """At least those from `first` on. Nothing is on disk yet, so this is the place to refuse a video."""
        return read(first)

    def begin(self, store: Store, progress: Progress | None) -> None:
        """Whatever must be stored before the first window."""

    def all_features(self, window: Window, tracklets: Tracklets, store: Store) -> Iterator[tuple[int, bytes]]:
        yield from ()

    def tracks(self, store: Store, among: Collection[int] | None = None) -> tuple[list[Track], list[Span]]:
        """Of what is stored so far, or only of these tracklets."""
        return [], []


class LinkingStages(Stages):
    """Describes each tracklet as it grows, and then links and names them."""

    def __init__(
        self, method: Tracker, describer: FeatureExtractor, kept: Sequence[str], settings: Settings
    ) -> None:
        super().__init__(method, describer.vocabulary.classes)
        self._describer, self._kept, self._settings = describer, kept, settings

    def all_features(self, window: Window, tracklets: Tracklets, store: Store) -> Iterator[tuple[int, bytes]]:
        for tracklet, observations in tracklets.items():
            features = self._describer(window, observations, len(self.method.labels))
            earlier = store.features(tracklet)
            yield (
                tracklet,
                (TrackletFeatures.from_bytes(earlier) + features if earlier else features).to_bytes(),
            )

    def tracks(self, store: Store, among: Collection[int] | None = None) -> tuple[list[Track], list[Span]]:
        stored = store.all_features() if among is None else ((id, store.features(id)) for id in among)
        tracklets = {tracklet: TrackletFeatures.from_bytes(data) for tracklet, data in stored if data}
        settings = self._settings
        rules = settings.min_confidence, settings.remember, store.num_frames, settings.max_objects
        return link_and_label(tracklets, self._describer.vocabulary, self._kept, *rules)
