"""What a run from the user's boxes adds: a pass backwards from them, and tracks that need no linking."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice, pairwise, permutations

from masklet.config import TrackingConfig
from masklet.errors import MaskletError
from masklet.models import VideoSegmenter
from masklet.pipeline.session import RunSession
from masklet.pipeline.stages import Stages
from masklet.settings import BoxPrompt
from masklet.store import Store
from masklet.store.track_table import Span
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.masks import Rle
from masklet.structures.tracks import Track
from masklet.trackers.memory import PromptedTracker
from masklet.trackers.protocol import finished
from masklet.utils.progress import Progress, frame_counter
from masklet.video import DiskFrameCache

_WINDOW_FRAMES = 12
_CLASH_IOU = 0.6


class BoxStages(Stages):
    """Follows each prompt's object both ways in time. Those with a wanted label become tracks."""

    def __init__(
        self,
        segmenter: VideoSegmenter,
        prompts: Sequence[BoxPrompt],
        config: TrackingConfig,
        wanted_classes: Collection[str],
    ) -> None:
        tracker = PromptedTracker(segmenter, prompts, config)
        super().__init__(tracker, tracker.labels, _WINDOW_FRAMES)
        self._prompts = prompts
        self._wanted_classes = wanted_classes

    def decode(self, session: RunSession, progress: Progress | None) -> Iterator[DecodedFrame]:
        """Set the frames up to the last prompt's aside, and track backwards through them first.

        The forward pass reads the same copies, so that a resumed run sees what an unbroken one does.
        """
        name = session.video.name
        if session.video.live_source:
            raise MaskletError(
                "a box needs a recorded video: nobody can draw one on a frame that is yet to come"
            )
        frames = session.decode(from_the_start=True)
        first = next(frames)
        for prompt in self._prompts:
            _check_prompt(prompt, first, name)
        last_prompt = max(self._prompts)
        count = last_prompt.frame - (first.number or 0) + 1
        lead_up = DiskFrameCache(islice(chain([first], frames), count))
        if len(lead_up) < count:
            end = lead_up[-1].number
            raise MaskletError(f"the box {last_prompt} is past the end of {name}, whose last frame is {end}")
        session.begin(first, self.classes)
        if count > 1:
            self._track_backwards(lead_up, session.store, progress)
        return chain(lead_up, frames)

    def _track_backwards(self, frames: DiskFrameCache, store: Store, progress: Progress | None) -> None:
        """Store each object's masks before its prompt's frame, from wherever a killed run stopped."""
        prompt_indices = self._prompt_indices(frames[0].number or 0)
        stop, state = store.meta.get("traced", (len(frames), None))
        advance = frame_counter(progress, "tracing back", len(frames), len(frames) - stop)
        while stop > 0:
            start = max(stop - self.window_frames, 0)
            backwards = [frames[index].with_square_pixels() for index in reversed(range(start, stop))]
            tracklets, state = self.tracker.track(Window(backwards, 0, None), state, advance)
            before_prompts = {
                id: [each for each in observations if each.frame < prompt_indices[id]]
                for id, observations in finished(tracklets).items()
            }
            store.add_masks(before_prompts, traced=(start, state if start else None))
            stop = start

    def link(self, store: Store, among: Collection[int] | None = None) -> tuple[list[Track], list[Span]]:
        """Make a track of each box, with ids from 1 in their order. The user has labelled them.

        A track's confidence is the mean quality of its masks.
        """
        hijacked = _hijacked_frames(self._prompt_indices(store.first_number), store)
        tracks, spans = [], []
        for tracklet, prompt in enumerate(self._prompts):
            if prompt.label in self._wanted_classes:
                id, scores = tracklet + 1, {prompt.label: 1.0}
                first, last, count, confidence = store.extent_and_mean_score(tracklet)
                tracks.append(Track(id, prompt.label, confidence, first, last, count, scores, {}))
                for gap, next_gap in pairwise([-1, *sorted(hijacked[tracklet]), store.num_frames]):
                    if gap + 1 < next_gap:
                        spans.append(Span(id, tracklet, gap + 1, next_gap - 1, None))
        return tracks, spans

    def _prompt_indices(self, first_number: int) -> list[int]:
        """Return the index of each prompt's frame, given the first tracked frame's number in the source."""
        return [prompt.frame - first_number for prompt in self._prompts]


def _check_prompt(prompt: BoxPrompt, first: DecodedFrame, name: str) -> None:
    """Raise `MaskletError` if a box lies mostly outside the frame, or before the first frame."""
    height, width = first.image.shape[:2]
    x0, y0, x1, y1 = prompt.box
    if min(x1, width) - max(x0, 0) < (x1 - x0) / 2 or min(y1, height) - max(y0, 0) < (y1 - y0) / 2:
        raise MaskletError(f"the box {prompt} lies outside the frames of {name}, which are {width}×{height}")
    if prompt.frame < (first.number or 0):
        raise MaskletError(f"the box {prompt} lies before `start`, which is at frame {first.number}")


def _hijacked_frames(prompt_indices: Sequence[int], store: Store) -> list[set[int]]:
    """Return, for each object, the frames in which it sits on another that was followed the other way.

    Neither pass could see the clash. The object that had to jump to get there is the one that is wrong.
    """
    masks = defaultdict[int | None, dict[int, Rle]](dict)
    for row in store.rows(min(prompt_indices), max(prompt_indices) + 1):
        masks[row.track][row.frame] = row.mask
    hijacked: list[set[int]] = [set() for _ in prompt_indices]
    for (early, start), (late, end) in permutations(enumerate(prompt_indices), 2):
        if start >= end:
            continue
        forwards, backwards = masks[early], masks[late]
        for run in _clashes(forwards, backwards, range(start, end + 1)):
            first, last = run[0], run[-1]
            forward_continuity = 1 if first == start else forwards[first].iou(forwards.get(first - 1))
            backward_continuity = 1 if last == end else backwards[last].iou(backwards.get(last + 1))
            loser = early if forward_continuity < backward_continuity else late
            hijacked[loser] |= set(run) - {prompt_indices[loser]}
    return hijacked


def _clashes(masks: Mapping[int, Rle], others: Mapping[int, Rle], frames: range) -> Iterator[list[int]]:
    """Yield each run of consecutive frames in which two objects have nearly the same mask."""

    def is_clash(frame: int) -> bool:
        return frame in masks and masks[frame].iou(others.get(frame)) >= _CLASH_IOU

    return (list(run) for clashing, run in groupby(frames, is_clash) if clashing)
