"""What a run from the user's boxes adds: a pass backwards from them, and tracks that need no linking."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby, islice, pairwise, permutations

from masklet.errors import MaskletError
from masklet.settings import Prompt
from masklet.staged.prompted import SAME_THING
from masklet.store import Span, Store
from masklet.tracks import Track
from masklet.video import Spool
from masklet.windows import Method, Still, Window

_WINDOW = 12  # frames


def lead_up(stills: Iterator[Still], prompts: Sequence[Prompt], name: str) -> Spool:
    """Take the frames up to the last prompt's, provided that the prompts lie within the video."""
    last = max(prompts)
    frames = Spool(islice(stills, last.frame + 1))
    if len(frames) <= last.frame:
        raise MaskletError(f"the box {last} is past the end of {name}, whose last frame is {len(frames) - 1}")
    height, width = frames[0].picture.shape[:2]
    for prompt in prompts:
        x0, y0, x1, y1 = prompt.box
        if min(x1, width) - max(x0, 0) < (x1 - x0) / 2 or min(y1, height) - max(y0, 0) < (y1 - y0) / 2:
            raise MaskletError(
                f"the box {prompt} lies outside the frames of {name}, which are {width}×{height}"
            )
    return frames


def trace_back(
    method: Method, frames: Spool, prompts: Sequence[Prompt], store: Store, advance: Callable[[], None]
) -> None:
    """Store each object's masks before its prompt's frame, going on from wherever a killed run stopped."""
    stop, state = store.meta.get("traced", (len(frames) if len(frames) > 1 else 0, None))
    for _ in range(stop, len(frames)):
        advance()
    while stop:
        start = max(stop - _WINDOW, 0)
        window = Window([frames[index] for index in reversed(range(start, stop))], 0, None)
        pieces, state = method.track(window, state, advance)
        earlier = {n: [s for s in piece if s.frame < prompts[n].frame] for n, piece in pieces.items()}
        store.add_masks(earlier, traced=(stop := start, state if start else None))


def prompted_tracks(
    prompts: Sequence[Prompt], classes: Collection[str], store: Store
) -> tuple[list[Track], list[Span]]:
    """Ids count from 1 in the order of the boxes. The user has said what they are, so nothing is in doubt."""
    labels = {n: prompt.label for n, prompt in enumerate(prompts) if prompt.label in classes}
    tracks = [Track(n + 1, label, 1.0, 0, 0, 0, {label: 1.0}, {}) for n, label in labels.items()]
    astray, spans = _astray(prompts, store), []
    for n in labels:
        walls = pairwise([-1, *sorted(astray[n]), store.num_frames])
        spans += [
            Span(n + 1, n, wall + 1, next_wall - 1, None) for wall, next_wall in walls if wall + 1 < next_wall
        ]
    return tracks, spans


def _astray(prompts: Sequence[Prompt], store: Store) -> list[set[int]]:
    """For each object, the frames in which it sits on another that was followed in the other direction.

    Neither pass could see the clash. The one that had to jump to get there is the one that is wrong.
    """
    masks, astray = store.masks(min(prompts).frame, max(prompts).frame + 1), [set[int]() for _ in prompts]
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
