"""`Pipeline` and `run`."""

import logging
import os
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

from masklet.errors import MaskletError, file_errors_explained
from masklet.linking.feature_extractor import FeatureExtractor
from masklet.models import Checkpoint, Classifier, Detector, Embedder, Memory, Segmenter, choose_device
from masklet.pipeline.box_stages import BoxStages
from masklet.pipeline.session import RunSession
from masklet.pipeline.stages import LinkingStages, Stages
from masklet.pipeline.streaming import Stream
from masklet.results import result_folder
from masklet.settings import NETWORKS, PRESETS, Options, Settings
from masklet.structures.tracks import Tracks
from masklet.trackers.hevis import Config, HevisTracker
from masklet.trackers.protocol import Tracker
from masklet.trackers.staged import StagedTracker
from masklet.utils.progress import Progress, frame_counter
from masklet.video import Source, open_video
from masklet.vocabulary import Vocabulary, class_names, find_class

log = logging.getLogger(__name__)

_OVER_CONFIG = ("size", "sampling", "multi_scale")  # the settings that override a model's own


def run(
    source: Source,
    output: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    overlay: bool = True,
    overwrite: bool = False,
    progress: Progress | None = None,
    device: str = "auto",
    **settings: Unpack[Options],
) -> Tracks:
    """Find every object in a video. See `Pipeline.run` for the arguments, and `Settings` for the rest."""
    pipeline = Pipeline(device=device, **settings)
    return pipeline.run(source, output, name=name, overlay=overlay, overwrite=overwrite, progress=progress)


def stream(
    source: Source,
    output: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    **settings: Unpack[Options],
) -> Stream:
    """As `run`, but iterating gives each frame's objects soon after the frame, with provisional ids."""
    return Pipeline(device=device, **settings).stream(source, output, name=name, overwrite=overwrite)


class Pipeline:
    """The networks, loaded once for any number of videos. No video's result depends on another's."""

    def __init__(self, *, device: str = "auto", **settings: Unpack[Options]) -> None:
        self.settings = Settings(**settings)
        self.device = choose_device(device)
        self._preset = PRESETS[self.settings.preset]
        self._size = self.settings.size or self._preset.size
        self._prompts = self.settings.prompts

    @file_errors_explained()
    def load(self) -> None:
        """Check the settings and fetch the networks now, rather than at the first video."""
        _ = self.record, self._plan()

    @file_errors_explained()
    def run(
        self,
        source: Source,
        output: str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        overlay: bool = True,
        overwrite: bool = False,
        progress: Progress | None = None,
    ) -> Tracks:
        """Track a video file, a folder of frames, a stream's URL, `camera:N`, or any iterable of RGB frames.

        With `output`, the result is kept in `output/name`. One that is there already is returned or
        resumed if it has the same video and settings, and otherwise refused unless `overwrite` is set.
        The overlay is a second pass, so what can be read only once gets none. Ctrl-C ends a live source.
        """
        with self._recording(source, output, name, overwrite) as recording:
            video, folder = recording.video, recording.folder
            if recording.finished:
                log.info("%s is finished already, with these settings", folder)
            else:
                recording.complete(self._plan(), progress)
            store = recording.store
            if not video.location.items() <= store.meta.items():  # the video has moved
                store.update(**video.location)
            tracks = store.tracks()
            if folder:
                result_folder.write_tables(folder, tracks)
            if folder and overlay and video.repeatable:
                result_folder.write_overlay(
                    folder, store, tracks, video, frame_counter(progress, "drawing", tracks.video.num_frames)
                )
        if damage := store.meta["damage"]:
            raise MaskletError(damage + (f"; {folder} holds the tracks up to there" if folder else ""))
        if missing := [c for c in self._classes or () if all(track.label != c for track in tracks)]:
            log.warning("%s: found no %s", video.name, " and no ".join(missing))
        return tracks

    @file_errors_explained()
    def stream(
        self,
        source: Source,
        output: str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        overwrite: bool = False,
    ) -> Stream:
        return Stream(self._recording(source, output, name, overwrite), self._plan, self.settings.remember)

    def _recording(
        self, source: Source, output: str | os.PathLike[str] | None, name: str | None, overwrite: bool
    ) -> RunSession:
        video = open_video(source, name, self.settings.fps, self.settings.start, self.settings.end)
        return RunSession(video, None if output is None else Path(output, video.name), self.record, overwrite)

    def _plan(self) -> Stages:
        kept = self._classes or self.vocabulary.classes
        if self._prompts:
            return BoxStages(self._memory, self._prompts, self.vocabulary.classes, kept)
        return LinkingStages(self.method, self._describer, kept, self.settings)

    @cached_property
    def method(self) -> Tracker:
        if self.settings.model is not None:
            return HevisTracker.load(Path(self.settings.model), self._model, self.device)
        return StagedTracker(self.detector, self.segmenter, self._preset)

    @cached_property
    def _memory(self) -> Memory:
        return Memory(os.fspath(self.settings.segmenter), self._size, self._preset.memories, self.device)

    @cached_property
    def _model(self) -> Config:
        chosen = {name: getattr(self.settings, name) for name in _OVER_CONFIG}
        config = Config.read(Path(self.settings.model or ""))
        return replace(config, **{name: value for name, value in chosen.items() if value is not None})

    @cached_property
    def segmenter(self) -> Segmenter:
        return Segmenter(os.fspath(self.settings.segmenter), self._preset.shapes(self._size), self.device)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if self._prompts:
            return Vocabulary(None, [prompt.label for prompt in self._prompts], own=True)
        if self.settings.model is not None:
            return Vocabulary(None, self._model.classes, own=True)
        return Vocabulary(self.settings.vocabulary, self.detector.labels)

    @cached_property
    def detector(self) -> Detector:
        return self.load_detector(rescale=self.settings.size is not None)

    def load_detector(self, rescale: bool) -> Detector:
        """Load the detector. One with a fixed input size runs at the pipeline's size only if `rescale`."""
        return Detector(os.fspath(self.settings.detector), self._size, self.device, rescale)

    @cached_property
    def _describer(self) -> FeatureExtractor:
        embedder = Embedder(os.fspath(self.settings.reid), self.device)
        if self.settings.model is not None:  # it knows its classes, and a crop costs as much as a frame
            return FeatureExtractor(self.vocabulary, None, embedder, embed_every=24)
        return FeatureExtractor(
            self.vocabulary, Classifier(os.fspath(self.settings.classifier), self.device), embedder
        )

    @cached_property
    def _classes(self) -> list[str] | None:
        names = class_names(self.settings.classes)
        return sorted({find_class(name, self.vocabulary.classes) for name in names}) or None

    @cached_property
    def record(self) -> dict[str, Any]:
        """The settings, spelled so that two records are equal when they mean the same."""
        record = asdict(self.settings) | {"classes": self._classes, "vocabulary": self.vocabulary.name}
        record |= {"size": self._size, "boxes": list(map(str, self._prompts)) or None}
        if self.settings.model is not None:
            record |= {name: getattr(self._model, name) for name in _OVER_CONFIG}
        if "detector" not in self.settings.inapplicable and self.detector.rescaled:
            record["detector_rescaled"] = True  # `size` alone can't tell `size` 448 from the preset's 448
        for role in NETWORKS:
            if name := getattr(self.settings, role):
                record[role] = Checkpoint(os.fspath(name), role).identity
        return {name: value for name, value in record.items() if name not in self.settings.inapplicable}
