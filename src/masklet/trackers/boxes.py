"""Following the objects that the user drew boxes around, frame by frame, by the segmenter's video memory."""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from masklet.errors import MaskletError
from masklet.models import MaskCandidate, MaskLogits, VideoEmbedding, VideoSegmenter
from masklet.models.candidates import MIN_AREA, score_candidates
from masklet.ops.colour import colour_histograms, histogram_vector
from masklet.settings import BoxPrompt
from masklet.structures.arrays import FloatArray
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.masks import Mask
from masklet.structures.tracklets import Observation, TrackerState, Tracklets
from masklet.structures.tracks import Origin

DUPLICATE_IOU = 0.6
"""The IoU from which two masks are of one object."""

_SEARCH_MARGIN = 0.25  # around an object, as a share of its size
_SEARCH_GROWTH = 0.1  # and this much more for each frame since it was seen
_MIN_MEMORY_IOU = 0.5  # a mask with a lower predicted IoU would lead the network astray
_MAX_UNCHECKED_GAP_FRAMES = 6  # an object that was lost for longer must show its colours again
_MIN_COLOUR_SIMILARITY = 0.75
_COLOUR_UPDATE_RATE = 0.05
_PROMPT_LOGIT_SCALE = 100  # makes the prompted frame's mask binary, as SAM 2 memorizes it
_BACKGROUND_LOGIT = -10.0


@dataclass
class MemoryBank:
    """What is remembered of one object."""

    prompted: FloatArray
    """The memory of the frame that has its box."""
    recent: FloatArray
    """The memories of later frames, the latest first."""
    colours: FloatArray
    box: FloatArray
    """Where it was last seen."""
    frames_lost: int = 0

    def memories(self, count: int) -> list[FloatArray]:
        """Return `count` memories: the prompted frame's, the recent ones, and then the first again."""
        missing = count - 1 - len(self.recent)
        return [self.prompted, *self.recent, *(self.prompted for _ in range(missing))][:count]

    def to_json(self) -> str:
        arrays = {name: np.array(value) for name, value in vars(self).items()}
        return base64.b64encode(safetensors.numpy.save(arrays)).decode()

    @classmethod
    def from_json(cls, text: str) -> "MemoryBank":
        arrays = safetensors.numpy.load(base64.b64decode(text))
        return cls(frames_lost=int(arrays.pop("frames_lost")), **arrays)


class BoxTracker:
    """A `Tracker` in which the nth prompt's object is tracklet n, from the prompt's frame on.

    Its windows may also run backwards in time.
    """

    def __init__(self, segmenter: VideoSegmenter, prompts: Sequence[BoxPrompt], num_memories: int) -> None:
        self._segmenter = segmenter
        self._prompts = prompts
        self._num_memories = num_memories
        self.labels = list(dict.fromkeys(prompt.label for prompt in prompts))
        self.identity = f"{segmenter.identity}, {num_memories} memories, {', '.join(map(str, prompts))}"

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Tracklets, TrackerState]:
        banks = {int(id): MemoryBank.from_json(text) for id, text in (state or {}).items()}
        tracklets: Tracklets = {}
        for frame in window.frames:
            for id, observation in self._track_frame(frame, banks):
                tracklets.setdefault(id, []).append(observation)
            advance()
        return tracklets, {str(id): bank.to_json() for id, bank in sorted(banks.items())}

    def _track_frame(
        self, frame: DecodedFrame, banks: dict[int, MemoryBank]
    ) -> Iterator[tuple[int, Observation]]:
        """Find the objects in `banks`, and add to it those whose box is on this frame."""
        new_boxes = {
            id: np.tile(frame.stretch, 2) * prompt.box
            for id, prompt in enumerate(self._prompts)
            if prompt.frame == frame.number
        }
        regions = [_search_region(bank.box, bank.frames_lost) for bank in banks.values()]
        regions += [_search_region(box, 0) for box in new_boxes.values()]
        if not regions:
            return
        embedding = self._segmenter.encode_frame(frame.image, np.array(regions))
        recalled = {id: embedding.recall(banks[id].memories(self._num_memories)) for id in sorted(banks)}
        found = _resolve_overlaps({id: logits for id, logits in recalled.items() if logits})
        for id, bank in banks.items():
            bank.frames_lost += 1
            if id in found and (observation := self._update(bank, frame, embedding, found[id])):
                yield id, observation
        for id, box in new_boxes.items():
            logits, mask = _segment_prompt(embedding, box, self._prompts[id])
            memory = embedding.memorize(logits._replace(logits=_PROMPT_LOGIT_SCALE * logits.logits))
            banks[id] = MemoryBank(memory, memory[None], colour_histograms(frame.image, mask), box)
            yield id, Observation(frame.index, mask, 1.0, Origin.FOLLOWED)

    def _update(
        self, bank: MemoryBank, frame: DecodedFrame, embedding: VideoEmbedding, logits: MaskLogits
    ) -> Observation | None:
        """Accept a recalled mask into an object's bank, unless it is a speck or another object."""
        mask = embedding.to_mask(logits)
        if mask.area < MIN_AREA:
            return None
        colours = colour_histograms(frame.image, mask)
        # Once its object has gone, the network is apt to take the next one of its kind for it.
        similarity = histogram_vector(colours) @ histogram_vector(bank.colours)
        if bank.frames_lost > _MAX_UNCHECKED_GAP_FRAMES and similarity < _MIN_COLOUR_SIMILARITY:
            return None
        bank.box, bank.frames_lost = np.array(mask.main_box(), float), 0
        if logits.iou >= _MIN_MEMORY_IOU:
            bank.recent = np.array([embedding.memorize(logits), *bank.recent][: self._num_memories - 1])
            bank.colours = (1 - _COLOUR_UPDATE_RATE) * bank.colours + _COLOUR_UPDATE_RATE * colours
        return Observation(frame.index, mask, logits.iou, Origin.FOLLOWED)


def _search_region(box: FloatArray, frames_lost: int) -> FloatArray:
    margin = (_SEARCH_MARGIN + _SEARCH_GROWTH * frames_lost) * (box[2:] - box[:2]).max()
    return box + margin * np.array([-1, -1, 1, 1])


def _segment_prompt(embedding: VideoEmbedding, box: FloatArray, prompt: BoxPrompt) -> tuple[MaskLogits, Mask]:
    """Return the best of the segmenter's candidates for a user's box."""
    all_logits = embedding.prompt(box)
    candidates = [MaskCandidate(embedding.to_mask(logits), logits.iou) for logits in all_logits]
    best = int(score_candidates(candidates, box).argmax())
    if not candidates[best].mask.area:
        raise MaskletError(f"the segmenter finds no object in the box {prompt}")
    return all_logits[best], candidates[best].mask


def _resolve_overlaps(found: Mapping[int, MaskLogits]) -> dict[int, MaskLogits]:
    """Of two objects that claim one thing, drop the less sure. Then give each pixel to its highest logit."""
    kept: dict[int, Mask] = {}
    for id in sorted(found, key=lambda id: -found[id].iou):
        cells = Mask.from_array(found[id].logits > 0)
        if all(cells.iou(other) < DUPLICATE_IOU for other in kept.values()):
            kept[id] = cells
    highest = np.max([found[id].logits for id in kept], axis=0, initial=0)
    resolved = {}
    for id in kept:
        is_taken = (found[id].logits < highest) & (highest > 0)
        resolved[id] = found[id]._replace(logits=np.where(is_taken, _BACKGROUND_LOGIT, found[id].logits))
    return resolved
