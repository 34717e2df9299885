"""What a run from the user's boxes adds: a pass backwards from them, and tracks that need no linking."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise, permutations

import numpy as np

from masklet.errors import MaskletError
from masklet.ledger import Span
from masklet.masks import Rle
from masklet.networks import Memory
from masklet.pictures import true_shape
from masklet.pipeline.plans import Plan, Reader
from masklet.progress import Progress, counter
from masklet.settings import Prompt
from masklet.staged.prompted import SAME_THING, Prompted
from masklet.store import Store
from masklet.tracks import Track
from masklet.video import Spool, Video
from masklet.windows import Still, Window


class Followed(Plan):
    window_frames = 12

    def __init__(
        self, memory: Memory, prompts: Sequence[Prompt], classes: Sequence[str], kept: Collection[str]
    ) -> None:
        super().__init__(Prompted(memory, prompts), classes)
        self._memory, self._prompts, self._kept = memory, prompts, kept

    def stills(self, video: Video, read: Reader, first: int) -> Iterator[Still]:
        """Those up to the last prompt's are set aside, and a resumed run must see the same copies of them."""
        if video.feed:
            raise MaskletError(
                "a box needs a recorded video: nobody can draw one on a frame that is yet to come"
            )
        opening = next(stills := read(0))
        placed = [_placed(prompt, opening, video.name) for prompt in self._prompts]
        self._lead_up = Spool(islice(chain([opening], stills), (last := max(placed).frame) + 1))
        if len(self._lead_up) <= last:
            end = self._lead_up[-1].number
            raise MaskletError(
                f"the box {max(self._prompts)} is past the end of {video.name}, whose last frame is {end}"
            )
        self._prompts, self.method = placed, Prompted(self._memory, placed)
        return chain(self._lead_up, stills)

    def begin(self, store: Store, progress: Progress | None) -> None:
        """Store each object's masks before its prompt's frame, from wherever a killed run stopped."""
        frames, prompts = self._lead_up, self._prompts
        stop, state = store.meta.get("traced", (len(frames) if len(frames) > 1 else 0, None))
        advance = counter(progress, "tracing back", len(frames), len(frames) - stop)
        while stop:
            start = max(stop - self.window_frames, 0)
            window = Window([frames[index].squared() for index in reversed(range(start, stop))], 0, None)
            pieces, state = self.method.track(window, state, advance)
            earlier = {n: [s for s in piece if s.frame < prompts[n].frame] for n, piece in pieces.items()}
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


def _placed(prompt: Prompt, opening: Still, name: str) -> Prompt:
    """From the source's frame numbers and pixels to those that the method sees."""
    (height, width), (x0, y0, x1, y1) = opening.picture.shape[:2], prompt.box
    if min(x1, width) - max(x0, 0) < (x1 - x0) / 2 or min(y1, height) - max(y0, 0) < (y1 - y0) / 2:
        raise MaskletError(f"the box {prompt} lies outside the frames of {name}, which are {width}×{height}")
    if (frame := prompt.frame - (opening.number or 0)) < 0:
        raise MaskletError(f"the box {prompt} lies before --start, which is at frame {opening.number}")
    stretch = np.divide(true_shape((height, width), opening.pixel_aspect), (height, width))[::-1]
    return Prompt(frame, tuple((np.tile(stretch, 2) * prompt.box).tolist()), prompt.label)


def _astray(prompts: Sequence[Prompt], store: Store) -> list[set[int]]:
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
