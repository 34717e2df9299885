"""The pipeline: decode, window, track, describe, store, link."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

from masklet.errors import MaskletError, file_errors_explained
from masklet.models import choose_device
from masklet.pipeline.components import Components
from masklet.pipeline.session import ReusePolicy, RunSession
from masklet.pipeline.stages import Stages
from masklet.pipeline.streaming import ProvisionalLinker, Stream
from masklet.pipeline.untracked import MovementLog
from masklet.settings import BoxLike, Mode, Settings
from masklet.structures.frames import Window
from masklet.structures.tracklets import TrackerState, Tracklets
from masklet.structures.tracks import Frame, Tracks
from masklet.utils.files import PathLike
from masklet.utils.prefetch import run_behind
from masklet.utils.progress import Progress, frame_counter
from masklet.video import Source, open_video
from masklet.video.shots import WINDOW_FRAMES
from masklet.vocabulary import concept

log = logging.getLogger(__name__)

_STREAMED_WINDOW_FRAMES = 12  # for a caller's own frames, which don't say when to stop waiting


def process_video(
    session: RunSession, stages: Stages, progress: Progress | None = None, stop_is_end: bool = False
) -> Generator[Window]:
    """Decode, window, track, describe, store and link a video. Yield each window once it is stored."""

    def store(window: Window, finish: Callable[[], Tracklets], state: TrackerState) -> Window:
        tracklets = finish()
        session.store_window(window, tracklets, stages.describe(window, tracklets, session.store), state)
        return window

    def tracked() -> Iterator[Callable[[], Window]]:
        frames = stages.decode(session, progress)
        state = session.store.meta.get("state")
        advance = frame_counter(progress, "tracking", session.video.num_frames_hint, session.frames_done)
        for window in session.split_into_windows(frames, stages.window_frames):
            finish, state = stages.track(window, state, advance)
            yield partial(store, window, finish, state)

    with session.salvaging(stages.link, stop_is_end):
        # A file's window is stored while the next is tracked. Any other source's may be long in coming.
        yield from run_behind(tracked()) if session.video.path else map(call, tracked())
    tracks, spans = stages.link(session.store)
    session.finish(tracks, spans)


def process_whole_video(
    session: RunSession,
    stages: Stages,
    progress: Progress | None,
    watch: Callable[[Window], None] | None = None,
) -> None:
    """Run `process_video` to its end, which for a live source is Ctrl-C, and show `watch` each window."""
    try:
        for window in process_video(session, stages, progress):
            if watch:
                watch(window)
    except KeyboardInterrupt:
        if not (session.video.live_source and session.is_finished):
            raise


class Pipeline:
    """The models and the tracker, loaded once for many videos. No video's result depends on another's.

    Args:
        settings: All the settings as one object, which a type checker can check.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        **options: Any fields of `Settings`, such as `preset="fast"` or `detector=my_detector`.
    """

    def __init__(self, settings: Settings | None = None, /, *, device: str = "auto", **options: Any) -> None:
        self.settings = replace(settings or Settings(), **options)
        self.device = choose_device(device)
        self.components = Components(self.settings, self.device)

    @file_errors_explained()
    def load(self) -> None:
        """Check the settings and fetch the networks now, rather than at the first video."""
        self.components.record(self.settings)
        self.components.load(self.settings)

    @file_errors_explained()
    def run(
        self,
        source: Source,
        output: PathLike | None = None,
        *,
        name: str | None = None,
        boxes: Sequence[BoxLike] | None = None,
        detections: PathLike | None = None,
        start: float | None = None,
        end: float | None = None,
        fps: float | None = None,
        overlay: bool = True,
        overwrite: bool = False,
        progress: Progress | None = None,
    ) -> Tracks:
        """Find every object in a video, with its masks, a lasting id and a class.

        Args:
            source: A video file, a folder of frames, a stream's URL, `camera:N`, or any iterable of RGB
                frames. Ctrl-C ends a live source.
            output: The result is kept in `output/name`, or else in a temporary file. One that is there
                is returned or resumed if it has the same video and settings, and otherwise refused.
            name: The name of the result's folder. By default it is the video's.
            boxes: Boxes to follow in this video, in place of the pipeline's.
            detections: This video's saved detections, in place of the pipeline's detector.
            start: The second at which to begin, in place of the pipeline's.
            end: The second before which to stop, in place of the pipeline's.
            fps: This video's frame rate, in place of the pipeline's.
            overlay: Whether to draw `overlay.mp4`. A source that can be read only once gets none.
            overwrite: Whether to replace a result that is finished or different.
            progress: Called after each frame with the stage, the frames done and the frames expected.

        Raises:
            MaskletError: If anything is wrong that you can put right, a video that breaks off included.
        """
        settings = self.settings.for_video(boxes=boxes, detections=detections, start=start, end=end, fps=fps)
        movements = MovementLog()
        policy = ReusePolicy(skip=not overwrite, resume=True, replace=overwrite)
        with self._session(source, output, name, settings, policy) as session:
            if session.is_finished:
                log.info("%s is finished already, with these settings", session.folder)
            else:
                stages = self.components.stages(settings, WINDOW_FRAMES, session.video, progress)
                finds_all = settings.mode is Mode.DETECTOR and not (settings.classes or settings.corners)
                process_whole_video(session, stages, progress, movements.watch if finds_all else None)
            tracks = session.write_outputs(overlay, progress)
        if damage := session.store.meta["damage"]:
            raise MaskletError(
                f"{damage}; {session.folder} holds the tracks up to there" if output else damage
            )
        found = {concept(track.label) for track in tracks}
        if missing := [
            name for name in self.components.wanted_classes(settings) if concept(name) not in found
        ]:
            log.warning("%s: found no %s", session.video.name, " and no ".join(missing))
        if movements.has_untracked(tracks):
            message = (
                "%s: something keeps moving that got no track. With a fixed camera, try `detector` motion"
            )
            log.warning(message, session.video.name)
        return tracks

    @file_errors_explained()
    def stream(
        self,
        source: Source,
        output: PathLike | None = None,
        *,
        name: str | None = None,
        boxes: Sequence[BoxLike] | None = None,
        detections: PathLike | None = None,
        start: float | None = None,
        end: float | None = None,
        fps: float | None = None,
        overwrite: bool = False,
    ) -> Stream:
        """Track as `run` does, but give each frame's objects soon after the frame, with provisional ids."""
        settings = self.settings.for_video(boxes=boxes, detections=detections, start=start, end=end, fps=fps)
        policy = ReusePolicy(skip=False, resume=False, replace=overwrite)
        session = self._session(source, output, name, settings, policy)
        return Stream(session, self._stream_frames(session, settings))

    def _stream_frames(self, session: RunSession, settings: Settings) -> Generator[Frame]:
        video = session.video
        is_callers_own = not (video.path or video.live_source)
        with session:
            window_frames = _STREAMED_WINDOW_FRAMES if is_callers_own else WINDOW_FRAMES
            stages = self.components.stages(settings, window_frames, video, None)
            linker = ProvisionalLinker(stages, settings.remember)
            try:
                # Only a live source can tell that it has more. Any other ends where the caller stops.
                with closing(process_video(session, stages, stop_is_end=not video.live_source)) as windows:
                    for window in windows:
                        yield from linker.frames(window, session.store, video.name)
            finally:
                if session.is_finished:
                    session.write_outputs(overlay=False)
            if damage := session.store.meta["damage"]:
                raise MaskletError(damage)

    def _session(
        self,
        source: Source,
        output: PathLike | None,
        name: str | None,
        settings: Settings,
        policy: ReusePolicy,
    ) -> RunSession:
        video = open_video(source, name, settings.fps, settings.start, settings.end)
        folder = None if output is None else Path(output, video.name)
        return RunSession(video, folder, self.components.record(settings), policy, settings.config)


def run(
    source: Source,
    output: PathLike | None = None,
    *,
    name: str | None = None,
    overlay: bool = True,
    overwrite: bool = False,
    progress: Progress | None = None,
    device: str = "auto",
    **settings: Any,
) -> Tracks:
    """Find every object in one video. See `Pipeline.run` for the arguments, and `Settings` for the rest."""
    pipeline = Pipeline(device=device, **settings)
    return pipeline.run(source, output, name=name, overlay=overlay, overwrite=overwrite, progress=progress)


def stream(
    source: Source,
    output: PathLike | None = None,
    *,
    name: str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    **settings: Any,
) -> Stream:
    """Track as `run` does, but give each frame's objects soon after the frame, with provisional ids."""
    return Pipeline(device=device, **settings).stream(source, output, name=name, overwrite=overwrite)
