"""`evaluate`: pairing the videos and frames of two sets of tracks, so that the metrics can score them."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from masklet.errors import MaskletError
from masklet.evaluation import METRICS, Report, score
from masklet.formats.loading import Videos, load_all
from masklet.structures.builder import even_times
from masklet.structures.tracks import NO_CLASS, Tracks, VideoInfo
from masklet.utils.files import PathLike
from masklet.vocabulary import translation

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
    """Score predictions against the truth. Each is a path that `load_all` reads, or tracks.

    Videos are paired by name, or regardless of it if each side has one. With `partial`, only the videos
    on both sides are scored. YouTube-VIS results take their ids from the truth, or from `like`.
    """
    true_videos = _videos(truth, like)
    index = true_videos.index if isinstance(true_videos, Videos) else None
    videos = _videos(predictions, like or index)
    report = score(_pairs(true_videos, videos, partial), metrics)
    if not report.overall:
        if any(len(tracks) for tracks in true_videos.values()) and set(metrics) == {"ap"}:
            raise MaskletError("AP needs classes in both the truth and the predictions")
        raise MaskletError("the truth has no annotations; a benchmark's validation file often comes without")
    return report


def _videos(source: Scorable, like: object) -> Mapping[str, Tracks]:
    if isinstance(source, str | os.PathLike):
        return load_all(source, like=like)  # type: ignore[arg-type]
    return {source.video.name: source} if isinstance(source, Tracks) else source


def _pairs(
    truth: Mapping[str, Tracks], videos: Mapping[str, Tracks], partial: bool
) -> Iterator[tuple[Tracks, Tracks]]:
    if len(truth) == len(videos) == 1:
        names = list(zip(truth, videos, strict=True))
    else:
        names = [(name, name) for name in truth if name in videos]
        if not names:
            raise MaskletError(f"the truth has {_some(truth)}, but the predictions have {_some(videos)}")
        for what, lacking in (
            ("predictions", truth.keys() - videos.keys()),
            ("truth", videos.keys() - truth.keys()),
        ):
            if lacking and not partial:
                raise MaskletError(
                    f"no {what} for {_some(sorted(lacking))}; `partial=True` scores only the rest"
                )
    unnamed: set[str] = set()
    for true_name, name in names:
        true, predicted = _align(truth[true_name], videos[name])
        if (NO_CLASS,) not in (true.classes, predicted.classes):
            unnamed |= {track.label for track in true} - set(
                translation(predicted.classes, true.classes).values()
            )
        yield true, predicted
    if unnamed:
        log.warning(
            "The predictions' vocabulary has no %s, so only J&F can credit those", ", ".join(sorted(unnamed))
        )


def _some(names: Collection[str]) -> str:
    return (
        ", ".join(list(names)[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "") or "no videos"
    )


def _align(truth: Tracks, predicted: Tracks) -> tuple[Tracks, Tracks]:
    """Both on the truth's frames, which may be only some of those predicted."""
    if truth.video.open_ended and predicted.video.open_ended:
        longer = max(truth.video, predicted.video, key=lambda video: video.num_frames)
        truth, predicted = _lengthened(truth, longer), _lengthened(predicted, longer)
    elif truth.video.open_ended:
        truth = fitted(truth, predicted.video)
    elif predicted.video.open_ended:
        predicted = fitted(predicted, truth.video)

    ours, theirs = truth.video, predicted.video
    if ours.num_frames < theirs.num_frames and (ours.frame_names or ours.frame_numbers):
        places = {_stem(theirs, index): index for index in range(theirs.num_frames)}
        wanted = [places.get(_stem(ours, index), -1) for index in range(ours.num_frames)]
        # Frames 0, 1, 2 and so on may be a clip renumbered, which says nothing of where it lies.
        if min(wanted, default=-1) >= 0 and (
            theirs.frame_names or ours.frame_numbers or wanted[-1] > len(wanted)
        ):
            log.info(
                "%s: scored on the %d of its %d frames that the truth has",
                ours.name,
                len(wanted),
                len(places),
            )
            predicted = predicted.sample(wanted)
    if ours.describe() != predicted.video.describe():
        raise MaskletError(
            f"{ours.name} is {ours.describe()} in the truth, but {theirs.describe()} as predicted"
        )
    return truth, predicted


def _stem(video: VideoInfo, index: int) -> str:
    return video.frame_stem(index).lstrip("0")


def _lengthened(tracks: Tracks, like: VideoInfo, extra: int = 0) -> Tracks:
    """A MOTS file says nothing of the frames after its last mask; an empty one not even their size."""
    size = tracks.video if tracks.video.height else like
    times = even_times(max(like.num_frames + extra, tracks.video.num_frames))
    return tracks.with_video(replace(tracks.video, height=size.height, width=size.width, times=times))


def fitted(tracks: Tracks, video: VideoInfo) -> Tracks:
    """MOTS frames count from 1 if frame 0 is empty, and the video's files or its length say so."""
    late = all(track.first_frame for track in tracks)
    if late and (video.counts_from_one or tracks.video.num_frames == video.num_frames + 1):
        tracks = _lengthened(tracks, video, extra=1)
        return tracks.sample(range(1, tracks.video.num_frames))
    return _lengthened(tracks, video)
