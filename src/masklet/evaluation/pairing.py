"""Pair the videos and frames of ground truth and predictions, and score them with `evaluate`."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain

from masklet.errors import MaskletError
from masklet.evaluation import METRICS, Report, score
from masklet.formats.loading import Videos, load_all
from masklet.formats.ytvis import Index
from masklet.structures.builder import default_timestamps
from masklet.structures.tracks import NO_CLASS, Tracks
from masklet.structures.video_info import VideoInfo
from masklet.utils.files import PathLike
from masklet.vocabulary import match_classes

log = logging.getLogger(__name__)

Scorable = PathLike | Tracks | Mapping[str, Tracks]


def evaluate(
    truth: Scorable,
    predictions: Scorable,
    *,
    metrics: Collection[str] = METRICS,
    like: PathLike | None = None,
    partial: bool = False,
) -> Report:
    """Score predictions against the ground truth.

    Videos are paired by name, or regardless of it if each side has only one.

    Args:
        truth: The ground truth: a path that `load_all` reads, `Tracks`, or `Tracks` by video name.
        predictions: The predictions, in any of the same forms.
        metrics: The families of metrics to compute, among "ap", "jf", "hota", "clear" and "identity".
        like: The annotation file that YouTube-VIS results take their ids from, if it is not `truth`.
        partial: Whether to score only the videos that are on both sides, rather than refuse a missing one.

    Returns:
        The metrics overall, by class and by video.

    Raises:
        MaskletError: An input can't be read, a metric is unknown, the two sides' videos or frames don't
            correspond, or there is nothing to score.
    """
    true_videos = _as_videos(truth, like)
    index = true_videos.index if isinstance(true_videos, Videos) else None
    predicted_videos = _as_videos(predictions, like or index)
    report = score(_pairs(true_videos, predicted_videos, partial), metrics)
    if not report.overall:
        sides = chain(true_videos.values(), predicted_videos.values())
        if set(metrics) <= {"ap", "jf"} and any(tracks.video.boxes_only for tracks in sides):
            raise MaskletError("AP and J&F need masks, and a MOTChallenge file has only boxes")
        if any(len(tracks) for tracks in true_videos.values()) and set(metrics) == {"ap"}:
            raise MaskletError("AP needs classes in both the truth and the predictions")
        raise MaskletError("the truth has no annotations; a benchmark's validation file often comes without")
    return report


def _as_videos(source: Scorable, like: PathLike | Index | None) -> Mapping[str, Tracks]:
    if isinstance(source, str | os.PathLike):
        return load_all(source, like=like)
    return {source.video.name: source} if isinstance(source, Tracks) else source


def _pairs(
    truth: Mapping[str, Tracks], predictions: Mapping[str, Tracks], partial: bool
) -> Iterator[tuple[Tracks, Tracks]]:
    """Yield each video's aligned ground truth and predictions. Warn of classes that can't be predicted."""
    unpredictable: set[str] = set()
    for true_name, name in _paired_names(truth, predictions, partial):
        true, predicted = _align(truth[true_name], predictions[name])
        if (NO_CLASS,) not in (true.classes, predicted.classes):
            predictable = set(match_classes(predicted.classes, true.classes).values())
            unpredictable |= {track.label for track in true if not track.crowd} - predictable
        yield true, predicted
    if unpredictable:
        listing = ", ".join(sorted(unpredictable))
        log.warning("The predictions' vocabulary has no %s, so only J&F can credit those", listing)


def _paired_names(
    truth: Collection[str], predictions: Collection[str], partial: bool
) -> list[tuple[str, str]]:
    """Return the names of the videos to score, as (ground truth's, predictions')."""
    if len(truth) == len(predictions) == 1:
        return list(zip(truth, predictions, strict=True))
    names = [(name, name) for name in truth if name in predictions]
    if not names:
        raise MaskletError(f"the truth has {_some(truth)}, but the predictions have {_some(predictions)}")
    missing_by_side = {"predictions": set(truth) - set(predictions), "truth": set(predictions) - set(truth)}
    for side, missing in missing_by_side.items():
        if missing and not partial:
            raise MaskletError(f"no {side} for {_some(sorted(missing))}; `partial=True` scores only the rest")
    return names


def _some(names: Collection[str]) -> str:
    """Return the first three names for a message, and how many more there are."""
    listing = ", ".join(list(names)[:3])
    if len(names) > 3:
        listing += f" and {len(names) - 3} more"
    return listing or "no videos"


def _align(truth: Tracks, predicted: Tracks) -> tuple[Tracks, Tracks]:
    """Return both sides on the ground truth's frames, which may be only some of those predicted."""
    if truth.video.open_ended and predicted.video.open_ended:
        longer = max(truth.video, predicted.video, key=lambda video: video.num_frames)
        truth, predicted = _padded(truth, longer), _padded(predicted, longer)
    elif truth.video.open_ended:
        truth = fit_to_video(truth, predicted.video)
    elif predicted.video.open_ended:
        predicted = fit_to_video(predicted, truth.video)

    true_video, video = truth.video, predicted.video
    if true_video.num_frames < video.num_frames and (true_video.frame_names or true_video.frame_numbers):
        indices = {_unpadded_stem(video, index): index for index in range(video.num_frames)}
        wanted = [
            indices.get(_unpadded_stem(true_video, index), -1) for index in range(true_video.num_frames)
        ]
        all_found = min(wanted, default=-1) >= 0
        # Frames 0, 1, 2 and so on may be a clip renumbered, which says nothing of where it lies.
        if all_found and (video.frame_names or true_video.frame_numbers or wanted[-1] > len(wanted)):
            log.info(
                "%s: scored on the %d of its %d frames that the truth has",
                true_video.name,
                len(wanted),
                len(indices),
            )
            predicted = predicted.sample(wanted)
    expected = true_video.describe()
    if expected != predicted.video.describe():
        raise MaskletError(
            f"{true_video.name} is {expected} in the truth, but {video.describe()} as predicted"
        )
    return truth, predicted


def _unpadded_stem(video: VideoInfo, index: int) -> str:
    return video.frame_stem(index).lstrip("0")


def _padded(tracks: Tracks, like: VideoInfo, extra: int = 0) -> Tracks:
    """Extend open-ended tracks with empty frames, to the length of `like` plus `extra`.

    A MOTS file says nothing of the frames after its last mask, and an empty one not even their size.
    """
    size = tracks.video if tracks.video.height else like
    times = default_timestamps(max(like.num_frames + extra, tracks.video.num_frames))
    return tracks.with_video(replace(tracks.video, height=size.height, width=size.width, times=times))


def fit_to_video(tracks: Tracks, video: VideoInfo) -> Tracks:
    """Fit open-ended tracks, as from a MOTS file, to a video's frames.

    Their frames are taken to count from 1 if frame 0 is empty, and the video's files or its length say so.
    Those of a MOTChallenge file are the source's own numbers.
    """
    if tracks.video.boxes_only:
        return _at_frame_numbers(tracks, video) if video.frame_numbers else _padded(tracks, video)
    starts_empty = all(track.first_frame for track in tracks)
    if starts_empty and (video.counts_from_one or tracks.video.num_frames == video.num_frames + 1):
        tracks = _padded(tracks, video, extra=1)
        return tracks.sample(range(1, tracks.video.num_frames))
    return _padded(tracks, video)


def _at_frame_numbers(tracks: Tracks, video: VideoInfo) -> Tracks:
    """Keep the frames that a part of a video has. Raise `MaskletError` if that would lose any boxes."""
    numbers = [video.frame_number(index) for index in range(video.num_frames)]
    part = _padded(tracks, video, extra=numbers[-1] + 1 - video.num_frames).sample(numbers)
    if sum(track.num_frames for track in part) < sum(track.num_frames for track in tracks):
        raise MaskletError(f"{tracks.video.name} has boxes outside the {len(numbers)} frames of {video.name}")
    return part
