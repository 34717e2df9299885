"""What a run does with one video, beside reading and storing it."""

from collections.abc import Callable, Collection, Iterator, Sequence

from masklet.ledger import Span
from masklet.linking import Summary
from masklet.pipeline.describing import Describer
from masklet.pipeline.naming import make_tracks
from masklet.progress import Progress
from masklet.settings import Settings
from masklet.store import Store
from masklet.tracks import Track
from masklet.video import Video
from masklet.video.shots import WINDOW_FRAMES
from masklet.windows import Method, Pieces, Still, Window

Reader = Callable[[int], Iterator[Still]]
"""A video's frames from that index on."""


class Plan:
    """As it stands, it stores a method's masks and makes no tracks of them."""

    window_frames = WINDOW_FRAMES

    def __init__(self, method: Method, classes: Sequence[str]) -> None:
        self.method, self.classes = method, classes

    def stills(self, video: Video, read: Reader, first: int) -> Iterator[Still]:
        """At least those from `first` on. Nothing is on disk yet, so this is the place to refuse a video."""
        return read(first)

    def begin(self, store: Store, progress: Progress | None) -> None:
        """Whatever must be stored before the first window."""

    def summaries(self, window: Window, pieces: Pieces, store: Store) -> Iterator[tuple[int, bytes]]:
        yield from ()

    def tracks(self, store: Store, among: Collection[int] | None = None) -> tuple[list[Track], list[Span]]:
        """Of what is stored so far, or only of these tracklets."""
        return [], []


class Linked(Plan):
    """Describes each tracklet as it grows, and then links and names them."""

    def __init__(self, method: Method, describer: Describer, kept: Sequence[str], settings: Settings) -> None:
        super().__init__(method, describer.vocabulary.classes)
        self._describer, self._kept, self._settings = describer, kept, settings

    def summaries(self, window: Window, pieces: Pieces, store: Store) -> Iterator[tuple[int, bytes]]:
        for tracklet, piece in pieces.items():
            summary = self._describer(window, piece, len(self.method.labels))
            earlier = store.summary(tracklet)
            yield tracklet, (Summary.from_bytes(earlier) + summary if earlier else summary).to_bytes()

    def tracks(self, store: Store, among: Collection[int] | None = None) -> tuple[list[Track], list[Span]]:
        stored = store.summaries() if among is None else ((id, store.summary(id)) for id in among)
        tracklets = {tracklet: Summary.from_bytes(data) for tracklet, data in stored if data}
        settings = self._settings
        rules = settings.min_confidence, settings.remember, store.num_frames, settings.max_objects
        return make_tracks(tracklets, self._describer.vocabulary, self._kept, *rules)
