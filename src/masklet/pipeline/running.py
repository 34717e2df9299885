"""`Pipeline` and `run`."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import Any, Unpack

from masklet.ahead import read_ahead
from masklet.errors import MaskletError
from masklet.hevis import Config, Hevis
from masklet.linking import Summary
from masklet.networks import Checkpoint, Classifier, Detector, Embedder, Memory, Segmenter, choose_device
from masklet.pipeline import prompting, results
from masklet.pipeline.describing import Describer
from masklet.pipeline.naming import make_tracks
from masklet.settings import PRESETS, Options, Settings
from masklet.staged import Prompted, Staged
from masklet.store import Span, Store
from masklet.tracks import Track, Tracks
from masklet.video import Source, Video, open_video, split_windows
from masklet.vocabulary import Vocabulary, class_names, find_class
from masklet.windows import Method, Pieces, Window

log = logging.getLogger(__name__)

_OVER_CONFIG = ("size", "sampling", "multi_scale")  # the settings that override a model's own

Progress = Callable[[str, int, int | None], None]
"""Called after each frame with the stage (such as "tracking"), frames done, and frames expected."""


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


class Pipeline:
    """The networks, loaded once for any number of videos. No video's result depends on another's."""

    def __init__(self, *, device: str = "auto", **settings: Unpack[Options]) -> None:
        self.settings = Settings(**settings)
        self.device = choose_device(device)
        self._preset = PRESETS[self.settings.preset]
        self._size = self.settings.size or self._preset.size
        self._prompts = self.settings.prompts

    def load(self) -> None:
        """Check the settings and fetch the networks now, rather than at the first video."""
        _ = self.record, self.method, self._prompts or self._describer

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
        """Track a video file, a folder of frames, or any iterable of RGB frames.

        With `output`, the result is kept in `output/name`. One that is there already is returned or
        resumed if it has the same video and settings, and otherwise refused unless `overwrite` is set.
        The overlay is a second pass, so an iterable that is not a sequence gets none.
        """
        video = open_video(source, name, self.settings.fps)
        folder = None if output is None else Path(output, video.name)
        store = results.reusable(folder, video, self.record) if folder and not overwrite else None
        if store and store.meta.get("complete"):
            log.info("%s is finished already, with these settings", folder)
        else:
            store = self._track(video, store, folder, progress)
        if video.path and store.meta["source"] != (place := str(video.path.resolve())):
            store.update(source=place)  # the video has moved
        tracks = store.tracks()
        if folder:
            advance = _counter(progress, "drawing", tracks.video.num_frames)
            results.write_files(folder, tracks, video if overlay and video.repeatable else None, advance)
        if damage := store.meta["damage"]:
            raise MaskletError(damage + (f"; {folder} holds the tracks up to there" if folder else ""))
        if missing := [c for c in self._classes or () if all(track.label != c for track in tracks)]:
            log.warning("%s: found no %s", video.name, " and no ".join(missing))
        return tracks

    def _track(
        self, video: Video, store: Store | None, folder: Path | None, progress: Progress | None
    ) -> Store:
        damage: list[str] = []
        stills = video.stills(on_damage=damage.append)
        lead_up = prompting.lead_up(stills, self._prompts, video.name) if self._prompts else None
        windows: Iterator[Window] = split_windows(chain(lead_up or (), stills))
        if video.path:  # a caller's own iterable may not like another thread
            windows = read_ahead(windows)
        # Nothing on disk changes until the video has given frames and the networks have loaded.
        first = next(windows)
        self.load()
        height, width = first.stills[0].picture.shape[:2]
        store = store or results.create(
            folder,
            {
                "name": video.name,
                "source": video.path and str(video.path.resolve()),
                "fingerprint": video.fingerprint,
                "height": height,
                "width": width,
                "settings": self.record,
                "classes": self.vocabulary.classes,
            },
        )
        windows = chain(iter([first]), windows)
        del first
        if lead_up:
            advance = _counter(progress, "tracing back", len(lead_up))
            prompting.trace_back(self.method, lead_up, self._prompts, store, advance)
        advance = _counter(progress, "tracking", video.num_frames_hint)
        state, stored = store.meta.get("state"), store.num_frames
        for window in windows:
            if window.stills[0].index < stored:
                for _ in window.stills:
                    advance()
                continue
            pieces, state = self.method.track(window, state, advance)
            summaries = {} if self._prompts else dict(self._summaries(window, pieces, store))
            store.add_window(window, pieces, summaries, state=state)
        store.finish(*self._tracks(store), damage=next(iter(damage), None))
        return store

    def _summaries(self, window: Window, pieces: Pieces, store: Store) -> Iterator[tuple[int, bytes]]:
        for tracklet, piece in pieces.items():
            summary = self._describer(window, piece, len(self.method.labels))
            earlier = store.summary(tracklet)
            yield tracklet, (Summary.from_bytes(earlier) + summary if earlier else summary).to_bytes()

    def _tracks(self, store: Store) -> tuple[list[Track], list[Span]]:
        settings, classes = self.settings, self._classes or self.vocabulary.classes
        if self._prompts:
            return prompting.prompted_tracks(self._prompts, classes, store)
        tracklets = {tracklet: Summary.from_bytes(data) for tracklet, data in store.summaries()}
        rules = settings.min_confidence, settings.remember, store.num_frames, settings.max_objects
        return make_tracks(tracklets, self.vocabulary, classes, *rules)

    @cached_property
    def method(self) -> Method:
        if self._prompts:
            memory = Memory(
                os.fspath(self.settings.segmenter), self._size, self._preset.memories, self.device
            )
            return Prompted(memory, self._prompts)
        if self.settings.model is not None:
            return Hevis.load(Path(self.settings.model), self._model, self.device)
        return Staged(self.detector, self.segmenter, self._preset)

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
        return Detector(os.fspath(self.settings.detector), self._size, self.device)

    @cached_property
    def _describer(self) -> Describer:
        embedder = Embedder(os.fspath(self.settings.reid), self.device)
        if self.settings.model is not None:  # it knows its classes, and a crop costs as much as a frame
            return Describer(self.vocabulary, None, embedder, embed_every=24)
        return Describer(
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
        for role in ("detector", "segmenter", "classifier", "reid", "model"):
            if name := getattr(self.settings, role):
                record[role] = Checkpoint(os.fspath(name), role).identity
        return {name: value for name, value in record.items() if name not in self.settings.inapplicable}


def _counter(progress: Progress | None, stage: str, total: int | None) -> Callable[[], None]:
    done = count(1)
    return lambda: progress(stage, next(done), total) if progress else None
