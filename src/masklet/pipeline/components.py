"""From settings to the models, the tracker and the stages that they describe."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from masklet.linking.feature_extractor import FeatureExtractor
from masklet.models import Detector, Segmenter, TransformersDetector, VideoSegmenter, loading
from masklet.pipeline.box_stages import BoxStages
from masklet.pipeline.stages import LinkingStages, Stages
from masklet.settings import COMPONENTS, OPTIONS, PRESETS, Mode, Settings, unused_settings
from masklet.trackers.hevis import Config, HevisTracker
from masklet.trackers.protocol import Tracker
from masklet.trackers.staged import StagedTracker
from masklet.vocabulary import Vocabulary, find_class, parse_class_names

_OVERRIDES_OF_A_MODEL = ("size", "sampling", "multi_scale")
_MODEL_EMBEDS_EVERY = 24  # detections; beside a trained model, a crop costs as much as a frame


class Components:
    """The models and the tracker of a pipeline. Each is loaded once, when it is first needed.

    The methods take one video's settings, as `Settings.for_video` makes them of the pipeline's.
    """

    def __init__(self, settings: Settings, device: str) -> None:
        self._settings = settings
        self._device = device
        self._preset = PRESETS[settings.preset]
        self._size = settings.size or self._preset.size

    @cached_property
    def detector(self) -> Detector:
        rescale = self._settings.size is not None
        return loading.load_detector(self._settings.detector, self._size, self._device, rescale)

    @cached_property
    def segmenter(self) -> Segmenter:
        shapes = self._preset.segmenter_shapes(self._size)
        return loading.load_segmenter(self._settings.segmenter, shapes, self._device)

    @cached_property
    def tracker(self) -> Tracker:
        """The tracker of the videos that have no boxes."""
        if self._settings.tracker is not None:
            return loading.check_members(self._settings.tracker, "tracker", "labels", "track")
        if self._settings.model is not None:
            return HevisTracker.load(Path(self._settings.model), self._model_config, self._device)
        return StagedTracker(self.detector, self.segmenter, self._preset)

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
            segmenter = cast(
                VideoSegmenter, loading.check_members(self.segmenter, "segmenter", "encode_frame")
            )
            return BoxStages(segmenter, settings.prompts, self._preset.num_memories, wanted)
        return LinkingStages(self.tracker, self._feature_extractor, wanted, settings, window_frames)

    def record(self, settings: Settings) -> dict[str, Any]:
        """Return what a result records of its settings, in a form where equal meanings are equal."""
        unused = unused_settings(settings.mode)
        record = {name: getattr(settings, name) for name in OPTIONS}
        record["classes"] = self.wanted_classes(settings) or None
        record["vocabulary"] = self.vocabulary(settings).name
        record["size"] = self._size
        record["boxes"] = list(map(str, settings.prompts)) or None
        if settings.mode is Mode.MODEL:
            record |= {name: getattr(self._model_config, name) for name in _OVERRIDES_OF_A_MODEL}
        record = {name: value for name, value in record.items() if name not in unused}
        record |= {role: loading.identity_of(record[role], role) for role in COMPONENTS if role in record}
        if (
            "detector" in record
            and isinstance(self.detector, TransformersDetector)
            and self.detector.rescaled
        ):
            record["detector_rescaled"] = True  # `size` alone can't tell a given 448 from the preset's
        return record

    @cached_property
    def _tracker_vocabulary(self) -> Vocabulary:
        if self._settings.tracker is not None:
            return Vocabulary(None, self.tracker.labels, own=True)
        if self._settings.model is not None:
            return Vocabulary(None, self._model_config.classes, own=True)
        return Vocabulary(self._settings.vocabulary, self.detector.labels)

    @cached_property
    def _feature_extractor(self) -> FeatureExtractor:
        settings, vocabulary = self._settings, self._tracker_vocabulary
        embedder = loading.load_embedder(settings.reid, self._device)
        if settings.tracker is not None:
            return FeatureExtractor(vocabulary, None, embedder)
        if settings.model is not None:
            return FeatureExtractor(vocabulary, None, embedder, embed_every=_MODEL_EMBEDS_EVERY)
        return FeatureExtractor(
            vocabulary, loading.load_classifier(settings.classifier, self._device), embedder
        )

    @cached_property
    def _model_config(self) -> Config:
        """The trained model's own config, with the settings that override it."""
        overrides = {name: getattr(self._settings, name) for name in _OVERRIDES_OF_A_MODEL}
        config = Config.read(Path(self._settings.model or os.curdir))
        return replace(config, **{name: value for name, value in overrides.items() if value is not None})
