"""The stages of a run whose classes are the user's own, and may become known only as it goes on."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from masklet.linking import Linker, TrackletFeatures
from masklet.linking.feature_extractor import FeatureExtractor
from masklet.pipeline.session import RunSession
from masklet.pipeline.stages import LinkingStages
from masklet.settings import Settings
from masklet.store import Store
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.tracklets import Tracklets
from masklet.trackers.protocol import Tracker
from masklet.utils.progress import Progress
from masklet.vocabulary import Vocabulary, concept, parse_class_names


class OwnClassStages(LinkingStages):
    """`classes` names the first columns of the tracker's scores. The detector may add to that list."""

    def __init__(
        self,
        tracker: Tracker,
        classes: list[str],
        extractor: FeatureExtractor,
        linker: Linker,
        settings: Settings,
        window_frames: int,
    ) -> None:
        super().__init__(tracker, extractor, (), linker, settings, window_frames)
        self.classes = self._names = classes

    def decode(self, session: RunSession, progress: Progress | None) -> Iterator[DecodedFrame]:
        if session.has_store:  # a resumed run keeps each class in its column
            self._names[:] = session.store.meta["classes"] or self._names
        return super().decode(session, progress)

    def describe(self, window: Window, tracklets: Tracklets, store: Store) -> dict[int, bytes]:
        if (names := list(self._names)) != store.meta["classes"]:
            store.update(classes=names)
        return super().describe(window, tracklets, store)

    def _labelling(
        self, store: Store, tracklets: dict[int, TrackletFeatures]
    ) -> tuple[dict[int, TrackletFeatures], Vocabulary, Collection[str]]:
        vocabulary = Vocabulary(None, names := store.meta["classes"], own=True)
        asked = set(map(concept, parse_class_names(self._settings.classes)))
        unclassified = np.zeros(len(vocabulary.classes), np.float32)
        trimmed = {
            id: replace(
                each, detector_scores=each.detector_scores[: len(names)], classifier_scores=unclassified
            )
            for id, each in tracklets.items()
        }
        return trimmed, vocabulary, [name for name in names if not asked or concept(name) in asked]
