"""From settings to the models, the tracker and the stages that they describe."""

import logging
import os
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from masklet.linking import Linker, link, link_by_appearance
from masklet.linking.feature_extractor import FeatureExtractor
from masklet.models import Detector, Segmenter, loading
from masklet.pipeline.box_stages import BoxStages
from masklet.pipeline.stages import LinkingStages, Stages
from masklet.settings import COMPONENTS, OPTIONS, Mode, Settings, unused_settings
from masklet.trackers.hevis import Config, HevisTracker
from masklet.trackers.memory import MemoryTracker
from masklet.trackers.protocol import Tracker
from masklet.trackers.unovost import UnovostTracker
from masklet.vocabulary import Vocabulary, find_class, parse_class_names

log = logging.getLogger(__name__)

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
        return loading.load_detector(self._settings.detector, self._config.size, self._device, rescale)

    @cached_property
    def segmenter(self) -> Segmenter:
        return loading.load_segmenter(self._settings.segmenter, self._config.size, self._device)

    @cached_property
    def tracker(self) -> Tracker:
        """The tracker of the videos that have no boxes."""
        given = self._settings.tracker
        if not isinstance(given, str | None):
            return loading.check_members(given, "tracker", "labels", "track")
        if self._settings.model is not None:
            return HevisTracker.load(Path(self._settings.model), self._model_config, self._device)
        if given is None and not loading.has_memory(self.segmenter):
            log.warning("This `segmenter` has no video memory, so it is run on every frame, which is slow")
            given = "unovost"
        if given == "unovost":
            return UnovostTracker(self.detector, self.segmenter)
        return MemoryTracker(self.detector, loading.with_memory(self.segmenter), self._config)

    def vocabulary(self, settings: Settings) -> Vocabulary:
        """Return the classes that a video's tracks may have."""
        if settings.mode is Mode.BOXES:
            return Vocabulary(None, [prompt.label for prompt in settings.prompts], own=True)
        return self._tracker_vocabulary

    def wanted_classes(self, settings: Settings) -> list[str]:
        """Return the classes that the user asked for, as the vocabulary spells them."""
        classes = self.vocabulary(settings).classes
        return sorted({find_class(name, classes) for name in parse_class_names(settings.classes)})

    def stages(self, settings: Settings, window_frames: int) -> Stages:
        """Return the stages for one video."""
        wanted = self.wanted_classes(settings) or self.vocabulary(settings).classes
        if settings.mode is Mode.BOXES:
            return BoxStages(loading.with_memory(self.segmenter), settings.prompts, settings.config, wanted)
        linker: Linker = partial(link, remember=settings.remember, config=self._config)
        if settings.tracker == "unovost":
            linker = partial(link_by_appearance, remember=settings.remember)
        return LinkingStages(self.tracker, self._feature_extractor, wanted, linker, settings, window_frames)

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
        record = {name: value for name, value in record.items() if name not in unused}
        models = [
            role
            for role in COMPONENTS
            if role in record and not (role == "tracker" and settings.mode is Mode.DETECTOR)
        ]
        record |= {role: loading.identity_of(record[role], role) for role in models}
        if "detector" in record and settings.size and loading.is_rescaled(self.detector):
            record["detector_rescaled"] = True  # `size` alone can't tell a given 448 from the preset's
        return record

    @cached_property
    def _tracker_vocabulary(self) -> Vocabulary:
        if self._settings.mode is Mode.TRACKER:
            return Vocabulary(None, self.tracker.labels, own=True)
        if self._settings.model is not None:
            return Vocabulary(None, self._model_config.classes, own=True)
        return Vocabulary(self._settings.vocabulary, self.detector.labels)

    @cached_property
    def _feature_extractor(self) -> FeatureExtractor:
        settings, vocabulary = self._settings, self._tracker_vocabulary
        embedder = loading.load_embedder(settings.reid, self._device)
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
