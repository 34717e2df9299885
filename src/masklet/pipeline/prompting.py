"""What a run from the user's boxes adds: a pass backwards from them, and tracks that need no linking."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

from masklet.errors import MaskletError
from masklet.settings import Prompt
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
    prompts: Sequence[Prompt], classes: Collection[str], num_frames: int
) -> tuple[list[Track], list[Span]]:
    """Ids count from 1 in the order of the boxes. The user has said what they are, so nothing is in doubt."""
    labels = {n: prompt.label for n, prompt in enumerate(prompts) if prompt.label in classes}
    tracks = [Track(n + 1, label, 1.0, 0, 0, 0, {label: 1.0}, {}) for n, label in labels.items()]
    return tracks, [Span(n + 1, n, 0, num_frames - 1, None) for n in labels]
