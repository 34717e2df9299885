"""From settings to the models, the tracker and the stages that they describe."""

import logging
import os
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

from masklet.formats.detections import digest, load_detections
from masklet.linking import Linker, link, link_by_appearance
from masklet.linking.feature_extractor import FeatureExtractor
from masklet.models import Detector, Embedder, Segmenter, VideoSegmenter, loading
from masklet.models.own_detector import OwnDetector, OwnFunction
from masklet.pipeline.box_stages import BoxStages
from masklet.pipeline.own_classes import OwnClassStages
from masklet.pipeline.stages import LinkingStages, Stages
from masklet.settings import COMPONENTS, OPTIONS, TRACKERS, WITH_OWN_CLASSES, Mode, Settings, unused_settings
from masklet.structures.region import Region
from masklet.trackers.hevis import Config, HevisTracker
from masklet.trackers.memory import MemoryTracker
from masklet.trackers.motion import Foreground, MotionTracker
from masklet.trackers.protocol import Tracker
from masklet.trackers.unovost import UnovostTracker
from masklet.utils.progress import Progress
from masklet.video import Video
from masklet.video.shots import WINDOW_FRAMES
from masklet.vocabulary import Vocabulary, find_class, parse_class_names

log = logging.getLogger(__name__)

_UNNAMED = "object"
_OVERRIDES_OF_A_MODEL = ("size", "sampling", "multi_scale")


class Components:
    """The models and the tracker of a pipeline. Each is loaded once, when it is first needed.

    The methods take one video's settings, as `Settings.for_video` makes them of the pipeline's.
    """

    def __init__(self, settings: Settings, device: str) -> None:
        self._settings = settings
        self._device = device
        self._config = settings.config

    @cached_property
    def detector(self) -> Detector:
        rescale = self._settings.size is not None
        return loading.load_detector(
            cast(Detector, self._settings.detector), self._config.size, self._device, rescale
        )

    @cached_property
    def segmenter(self) -> Segmenter:
        return loading.load_segmenter(self._settings.segmenter, self._config.size, self._device)

    @cached_property
    def tracker(self) -> Tracker:
        """The tracker of the videos that have neither boxes nor classes of their own."""
        if not isinstance(given := self._settings.tracker, str | None):
            return loading.check_members(given, "tracker", "labels", "track")
        if self._settings.model is not None:
            return HevisTracker.load(Path(self._settings.model), self._model_config, self._device)
        return self._tracker_of(self.detector, self._settings)

    def load(self, settings: Settings) -> None:
        """Fetch the networks that some settings need."""
        if settings.mode in WITH_OWN_CLASSES:
            _ = self.segmenter, self._embedder
        else:
            self._stages_of_known_classes(settings, WINDOW_FRAMES)

    def vocabulary(self, settings: Settings) -> Vocabulary:
        """Return the classes that a video's tracks may have."""
        if settings.mode is Mode.BOXES:
            return Vocabulary(None, [prompt.label for prompt in settings.prompts], own=True)
        if settings.mode in WITH_OWN_CLASSES:  # the rest become known with the video
            asked = [name.strip() for name in parse_class_names(settings.classes)]
            return Vocabulary(None, asked or [_UNNAMED], own=True)
        return self._tracker_vocabulary

    def wanted_classes(self, settings: Settings) -> list[str]:
        """Return the classes that the user asked for, as the vocabulary spells them."""
        classes = self.vocabulary(settings).classes
        return sorted({find_class(name, classes) for name in parse_class_names(settings.classes)})

    def stages(
        self, settings: Settings, window_frames: int, video: Video, progress: Progress | None
    ) -> Stages:
        """Return the stages for one video, after reading what they must know of it beforehand."""
        if settings.mode not in WITH_OWN_CLASSES:
            return self._stages_of_known_classes(settings, window_frames)
        asked = parse_class_names(settings.classes)
        unnamed = asked[0].strip() if len(asked) == 1 else _UNNAMED
        tracker: Tracker
        if settings.detections is not None:
            saved = load_detections(settings.detections, video, unnamed)
            classes = saved.labels
            for name in asked:
                find_class(name, classes)
            tracker = MemoryTracker(saved, self._video_segmenter, settings.config, _region(settings))
        elif settings.mode is Mode.MOTION:
            classes = [unnamed]
            for name in asked:
                find_class(name, classes)
            foreground = Foreground.of(video, _region(settings), progress)
            tracker = MotionTracker(
                foreground, self._video_segmenter, settings.config, unnamed, settings.max_objects
            )
        else:
            detector = OwnDetector(self._function, unnamed)
            classes, tracker = detector.classes, self._tracker_of(detector, settings)
        extractor = FeatureExtractor(Vocabulary(None, [unnamed], own=True), None, self._embedder)
        return OwnClassStages(tracker, classes, extractor, _linker(settings), settings, window_frames)

    def record(self, settings: Settings) -> dict[str, Any]:
        """Return what a result records of its settings, in a form where equal meanings are equal."""
        unused = unused_settings(settings.mode)
        record = {name: getattr(settings, name) for name in OPTIONS}
        record["classes"] = self.wanted_classes(settings) or None
        record["vocabulary"] = self.vocabulary(settings).name
        record["size"] = self._config.size
        record["tuning"] = settings.tuned_numbers or None
        record["tracker"] = None if settings.tracker == "memory" else settings.tracker
        record["boxes"] = list(map(str, settings.prompts)) or None
        if settings.mode is Mode.MODEL:
            record |= {name: getattr(self._model_config, name) for name in _OVERRIDES_OF_A_MODEL}
        record["region"] = [list(corner) for corner in settings.corners] or None
        record["detections"] = settings.detections and digest(settings.detections)
        record = {name: value for name, value in record.items() if name not in unused}
        models = [role for role in COMPONENTS if role in record and record[role] is not None]
        record |= {role: self._identity(record[role], role, settings.mode) for role in models}
        if settings.mode is Mode.DETECTOR and settings.size and loading.is_rescaled(self.detector):
            record["detector_rescaled"] = True  # `size` alone can't tell a given 448 from the preset's
        return record

    def _identity(self, given: Any, role: str, mode: Mode) -> str:
        if role == "detector" and mode is Mode.FUNCTION:
            return self._function.identity
        is_name = given in TRACKERS if role == "tracker" else role == "detector" and mode is Mode.MOTION
        return given if is_name else loading.identity_of(given, role)

    def _stages_of_known_classes(self, settings: Settings, window_frames: int) -> Stages:
        wanted = self.wanted_classes(settings) or self.vocabulary(settings).classes
        if settings.mode is Mode.BOXES:
            return BoxStages(self._video_segmenter, settings.prompts, settings.config, wanted)
        extractor = self._feature_extractor
        return LinkingStages(self.tracker, extractor, wanted, _linker(settings), settings, window_frames)

    def _tracker_of(self, detector: Detector, settings: Settings) -> Tracker:
        if settings.tracker is None and not loading.has_memory(self.segmenter):
            log.warning("This `segmenter` has no video memory, so it is run on every frame, which is slow")
        elif settings.tracker != "unovost":
            return MemoryTracker(detector, self._video_segmenter, self._config, _region(settings))
        return UnovostTracker(detector, self.segmenter)

    @property
    def _video_segmenter(self) -> VideoSegmenter:
        return loading.with_memory(self.segmenter)

    @cached_property
    def _function(self) -> OwnFunction:
        assert callable(self._settings.detector)
        return OwnFunction(self._settings.detector)

    @cached_property
    def _embedder(self) -> Embedder:
        return loading.load_embedder(self._settings.reid, self._device)

    @cached_property
    def _tracker_vocabulary(self) -> Vocabulary:
        if self._settings.mode is Mode.TRACKER:
            return Vocabulary(None, self.tracker.labels, own=True)
        if self._settings.model is not None:
            return Vocabulary(None, self._model_config.classes, own=True)
        return Vocabulary(self._settings.vocabulary, self.detector.labels)

    @cached_property
    def _feature_extractor(self) -> FeatureExtractor:
        settings, vocabulary, embedder = self._settings, self._tracker_vocabulary, self._embedder
        if settings.mode is not Mode.DETECTOR:
            return FeatureExtractor(vocabulary, None, embedder)
        return FeatureExtractor(
            vocabulary, loading.load_classifier(settings.classifier, self._device), embedder
        )

    @cached_property
    def _model_config(self) -> Config:
        """The trained model's own config, with the settings that override it."""
        overrides = {name: getattr(self._settings, name) for name in _OVERRIDES_OF_A_MODEL}
        config = Config.read(Path(self._settings.model or os.curdir))
        return replace(config, **{name: value for name, value in overrides.items() if value is not None})


def _region(settings: Settings) -> Region | None:
    return Region(settings.corners) if settings.corners else None


def _linker(settings: Settings) -> Linker:
    if settings.tracker == "unovost":
        return partial(link_by_appearance, remember=settings.remember)
    return partial(link, remember=settings.remember, config=settings.config)
