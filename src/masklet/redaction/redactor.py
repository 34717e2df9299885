"""`redact`: a copy of a video in which every object of some classes is painted over."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from masklet.errors import MaskletError, file_errors_explained
from masklet.formats.loading import load
from masklet.models import Detector, Segmenter, choose_device, loading
from masklet.pipeline.pipeline import process_whole_video
from masklet.pipeline.session import ReusePolicy, RunSession, code_digest
from masklet.pipeline.stages import Stages
from masklet.redaction.coverage import FrameMasks, hidden_pixels
from masklet.redaction.detection import PerFrameDetector
from masklet.rendering import write_like
from masklet.results import result_folder
from masklet.settings import DEFAULT_DETECTOR, DEFAULT_SEGMENTER, check_size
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
from masklet.vocabulary import find_class, parse_class_names

log = logging.getLogger(__name__)

FILL = 32, 32, 32
_SIZES = 448, 800  # the networks see the video's own short side, within these
_WINDOW_FRAMES = 8


@dataclass(frozen=True)
class Redacted:
    """What `redact` wrote."""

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
    detector: PathLike | Detector = DEFAULT_DETECTOR,
    segmenter: PathLike | Segmenter = DEFAULT_SEGMENTER,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Redacted:
    """Write a copy of a video with every object of some classes painted over. The same call again resumes.

    Args:
        source: A video file, or a folder of frames.
        output: The video file to write.
        classes: What to hide.
        keep: The ids of the tracks to spare, by the path of a result of this video.
        sound: Whether to keep the sound, voices and all.
        size: The short side that the networks see, in pixels. By default it is the video's, from 448 to 800.
        fps: As in `Settings`.
        start: As in `Settings`.
        end: As in `Settings`.
        detector: As in `Settings`.
        segmenter: As in `Settings`.
        device: As for `Pipeline`.
        overwrite: Whether to replace a video that `redact` wrote there before.
        progress: As for `Pipeline.run`.
    """
    check_size(size)
    video, path = open_video(Path(source), None, fps, start, end), Path(output)
    check_suffix(path)
    spared = [_spared(video, Path(result), ids) for result, ids in (keep or {}).items()]
    sources = footage_files(video.path, *(tracks.video.source for tracks in spared))
    guard = OutputGuard("redact", sources, overwrite)
    guard.check(path)
    finder = _load_finder(video, classes, size, detector, segmenter, choose_device(device))
    models = [loading.identity_of(detector, "detector"), loading.identity_of(segmenter, "segmenter")]
    record = {"finder": finder.identity, "models": models, "fps": fps, "start": start, "end": end}
    record["code"] = code_digest()

    work = path.with_name(f".{path.name}.redacting")
    with RunSession(video, work, record, ReusePolicy(skip=True, resume=True, replace=True)) as session:
        if not session.is_finished:
            process_whole_video(session, Stages(finder, finder.labels, _WINDOW_FRAMES), progress)
        store = session.store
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
        log.warning("%s: found no %s, so nothing is hidden", video.name, " and no ".join(finder.labels))
    return Redacted(path, len(shares), int(np.count_nonzero(shares)), 100 * float(np.mean(shares)))


def _load_finder(
    video: Video,
    classes: str | Sequence[str],
    size: int | None,
    detector: PathLike | Detector,
    segmenter: PathLike | Segmenter,
    device: str,
) -> PerFrameDetector:
    first = next(video.frames())
    short_side = min(square_pixel_shape(first.image.shape, first.pixel_aspect))
    pixels = size or int(np.clip(short_side, *_SIZES))
    detector = loading.load_detector(detector, pixels, device, rescale=size is not None)
    known = [label for label in detector.labels if label != "N/A"]
    if not (labels := sorted({find_class(name, known) for name in parse_class_names(classes)})):
        raise MaskletError("`classes` must name at least one class to hide")
    segmenter = loading.load_segmenter(segmenter, pixels, device)
    return PerFrameDetector(detector, segmenter, labels)


def hidden_in(video: Video, store: Store, spared: Sequence[Tracks]) -> Iterator[BoolArray]:
    """Yield the pixels to paint over in each frame, given the store of `PerFrameDetector`'s masks."""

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
