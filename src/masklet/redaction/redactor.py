"""`redact`: a copy of a video in which every object of some classes is painted over."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from masklet.errors import MaskletError, file_errors_explained
from masklet.formats.loading import load
from masklet.models import Checkpoint
from masklet.pipeline.pipeline import Pipeline
from masklet.pipeline.session import RunSession, code_digest
from masklet.pipeline.stages import Stages
from masklet.redaction.coverage import FrameMasks, hidden_pixels
from masklet.redaction.detection import PerFrameDetector
from masklet.rendering import write_like
from masklet.results import result_folder
from masklet.settings import Settings
from masklet.store import Store
from masklet.store.discovery import find_stores
from masklet.structures.arrays import BoolArray
from masklet.structures.images import RgbImage, square_pixel_shape
from masklet.structures.masks import Mask
from masklet.structures.tracks import Tracks
from masklet.utils.files import PathLike
from masklet.utils.outputs import OutputGuard
from masklet.utils.progress import Progress, frame_counter
from masklet.video import Video, check_suffix, footage_files, open_video
from masklet.vocabulary import class_names, find_class

log = logging.getLogger(__name__)

FILL = 32, 32, 32
_SIZES = 448, 800  # the networks see the video's own short side, within these
_WINDOW_FRAMES = 8


@dataclass(frozen=True)
class Redacted:
    path: Path
    num_frames: int
    frames_with_fill: int
    covered: float
    """The share of all pixels that were painted over, in percent."""


@file_errors_explained()
def redact(
    source: PathLike,
    output: PathLike,
    *,
    classes: str | Sequence[str] = "person",
    keep: Mapping[Any, Sequence[int]] | None = None,
    sound: bool = False,
    size: int | None = None,
    fps: float | None = None,
    start: float | None = None,
    end: float | None = None,
    detector: PathLike = Settings.detector,
    segmenter: PathLike = Settings.segmenter,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Redacted:
    """`keep` gives, by a result of this video, the ids of tracks to spare. `docs/rendering.md` has the rest.

    The same call again goes on from where one was interrupted.
    """
    video, path = open_video(Path(source), None, fps, start, end), Path(output)
    check_suffix(path)
    spared = [_spared(video, Path(result), ids) for result, ids in (keep or {}).items()]
    sources = footage_files(video.path, *(tracks.video.source for tracks in spared))
    guard = OutputGuard("redact", sources, overwrite)
    guard.check(path)
    first = next(video.frames())
    rescale = size is not None
    size = size or int(np.clip(min(square_pixel_shape(first.image.shape, first.pixel_aspect)), *_SIZES))
    pipeline = Pipeline(device=device, preset="accurate", size=size, detector=detector, segmenter=segmenter)
    network = pipeline.load_detector(rescale)
    known = [label for label in network.labels if label != "N/A"]
    if not (labels := sorted({find_class(name, known) for name in class_names(classes)})):
        raise MaskletError("`classes` must name at least one class to hide")
    networks = [Checkpoint(os.fspath(name), "network").identity for name in (detector, segmenter)]
    settings = {"classes": labels, "size": size, "networks": networks, "fps": fps, "start": start, "end": end}
    settings["code"] = code_digest()
    if network.rescaled:
        settings["detector_rescaled"] = True

    work, reusable = path.with_name(f".{path.name}.redacting"), False
    with suppress(MaskletError):
        reusable = bool(result_folder.reusable(work, video, settings))
    with RunSession(video, work, settings, overwrite=not reusable) as recording:
        if not recording.finished:
            plan = Stages(PerFrameDetector(network, pipeline.segmenter, labels), labels)
            plan.window_frames = _WINDOW_FRAMES
            recording.complete(plan, progress)
        store = recording.store
        store.update(**video.location)
        if damage := store.meta["damage"]:
            raise MaskletError(f"{damage}; nothing was written, but `end` before there would work")
        info, shares = store.tracks().video, []

        def images() -> Iterator[RgbImage]:
            for frame, hidden in zip(video.frames(), hidden_in(video, store, spared), strict=True):
                shares.append(hidden.mean())
                yield np.where(hidden[..., None], np.array(FILL, np.uint8), frame.image)

        advance = frame_counter(progress, "drawing", info.num_frames)
        with guard.writing(path) as scratch:
            write_like(info, images(), scratch, advance, sound=sound)
        store.close()
    result_folder.discard(work)
    if not any(shares):
        log.warning("%s: found no %s, so nothing is hidden", video.name, " and no ".join(labels))
    return Redacted(path, len(shares), int(np.count_nonzero(shares)), 100 * float(np.mean(shares)))


def hidden_in(video: Video, store: Store, spared: Sequence[Tracks]) -> Iterator[BoolArray]:
    def found() -> Iterator[FrameMasks]:
        for index, number in enumerate(store.numbers):
            masks = [row.mask.decode() for row in store.rows(index, index + 1)]
            yield FrameMasks(masks, [mask for tracks in spared for mask in _masks_at(tracks, number)])

    return hidden_pixels(video.frames(), found(), store.shape)


def _masks_at(tracks: Tracks, number: int) -> list[Mask]:
    index = tracks.video.frame_index(number)
    return [] if index is None else [mask.decode() for mask in next(tracks.frames(index)).masks]


def _spared(video: Video, result: Path, ids: Sequence[int]) -> Tracks:
    tracks = load(find_stores(result).get(video.name, result))
    if tracks.video.fingerprint != video.fingerprint:
        raise MaskletError(f"`keep` needs a result of {video.path}, and {result} is of other footage")
    return tracks.select(ids)
