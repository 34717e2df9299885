"""What a run from the user's boxes adds: a pass backwards from them, and tracks that need no linking."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise, permutations

import numpy as np

from masklet.errors import MaskletError
from masklet.models import Memory
from masklet.pipeline.stages import Reader, Stages
from masklet.settings import BoxPrompt
from masklet.store import Store
from masklet.store.track_table import Span
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.images import square_pixel_shape
from masklet.structures.masks import Rle
from masklet.structures.tracks import Track
from masklet.trackers.staged.box_tracker import SAME_THING, BoxTracker
from masklet.utils.progress import Progress, frame_counter
from masklet.video import DiskFrameCache, Video


class BoxStages(Stages):
    window_frames = 12

    def __init__(
        self, memory: Memory, prompts: Sequence[BoxPrompt], classes: Sequence[str], kept: Collection[str]
    ) -> None:
        super().__init__(BoxTracker(memory, prompts), classes)
        self._memory, self._prompts, self._kept = memory, prompts, kept

    def frames(self, video: Video, read: Reader, first: int) -> Iterator[DecodedFrame]:
        """Those up to the last prompt's are set aside, and a resumed run must see the same copies of them."""
        if video.live_source:
            raise MaskletError(
                "a box needs a recorded video: nobody can draw one on a frame that is yet to come"
            )
        opening = next(frames := read(0))
        placed = [_placed(prompt, opening, video.name) for prompt in self._prompts]
        self._lead_up = DiskFrameCache(islice(chain([opening], frames), (last := max(placed).frame) + 1))
        if len(self._lead_up) <= last:
            end = self._lead_up[-1].number
            raise MaskletError(
                f"the box {max(self._prompts)} is past the end of {video.name}, whose last frame is {end}"
            )
        self._prompts, self.method = placed, BoxTracker(self._memory, placed)
        return chain(self._lead_up, frames)

    def begin(self, store: Store, progress: Progress | None) -> None:
        """Store each object's masks before its prompt's frame, from wherever a killed run stopped."""
        frames, prompts = self._lead_up, self._prompts
        stop, state = store.meta.get("traced", (len(frames) if len(frames) > 1 else 0, None))
        advance = frame_counter(progress, "tracing back", len(frames), len(frames) - stop)
        while stop:
            start = max(stop - self.window_frames, 0)
            window = Window(
                [frames[index].with_square_pixels() for index in reversed(range(start, stop))], 0, None
            )
            tracklets, state = self.method.track(window, state, advance)
            earlier = {
                n: [s for s in observations if s.frame < prompts[n].frame]
                for n, observations in tracklets.items()
            }
            store.add_masks(earlier, traced=(stop := start, state if start else None))

    def tracks(self, store: Store, among: Collection[int] | None = None) -> tuple[list[Track], list[Span]]:
        """Ids count from 1 in the order of the boxes. The user has named them, so nothing is in doubt."""
        labels = {n: prompt.label for n, prompt in enumerate(self._prompts) if prompt.label in self._kept}
        tracks = [Track(n + 1, label, 1.0, 0, 0, 0, {label: 1.0}, {}) for n, label in labels.items()]
        astray, spans = _astray(self._prompts, store), []
        for n in labels:
            walls = pairwise([-1, *sorted(astray[n]), store.num_frames])
            spans += [Span(n + 1, n, wall + 1, after - 1, None) for wall, after in walls if wall + 1 < after]
        return tracks, spans


def _placed(prompt: BoxPrompt, opening: DecodedFrame, name: str) -> BoxPrompt:
    """From the source's frame numbers and pixels to those that the method sees."""
    (height, width), (x0, y0, x1, y1) = opening.image.shape[:2], prompt.box
    if min(x1, width) - max(x0, 0) < (x1 - x0) / 2 or min(y1, height) - max(y0, 0) < (y1 - y0) / 2:
        raise MaskletError(f"the box {prompt} lies outside the frames of {name}, which are {width}×{height}")
    if (frame := prompt.frame - (opening.number or 0)) < 0:
        raise MaskletError(f"the box {prompt} lies before `start`, which is at frame {opening.number}")
    stretch = np.divide(square_pixel_shape((height, width), opening.pixel_aspect), (height, width))[::-1]
    return BoxPrompt(frame, tuple((np.tile(stretch, 2) * prompt.box).tolist()), prompt.label)


def _astray(prompts: Sequence[BoxPrompt], store: Store) -> list[set[int]]:
    """For each object, the frames in which it sits on another that was followed in the other direction.

    Neither pass could see the clash. The one that had to jump to get there is the one that is wrong.
    """
    masks, astray = defaultdict[int | None, dict[int, Rle]](dict), [set[int]() for _ in prompts]
    for row in store.rows(min(prompts).frame, max(prompts).frame + 1):
        masks[row.track][row.frame] = row.mask
    for (a, early), (b, late) in permutations(enumerate(prompts), 2):
        ahead, back = masks[a], masks[b]
        between = range(early.frame, late.frame + 1) if early.frame < late.frame else ()
        clashes = {n for n in between if n in ahead and ahead[n].iou(back.get(n)) >= SAME_THING}
        for clash, run in groupby(between, clashes.__contains__):
            if clash:
                first, last = (frames := list(run))[0], frames[-1]
                forwards = 1 if first == early.frame else ahead[first].iou(ahead.get(first - 1))
                backwards = 1 if last == late.frame else back[last].iou(back.get(last + 1))
                loser = a if forwards < backwards else b
                astray[loser] |= set(frames) - {prompts[loser].frame}
    return astray
