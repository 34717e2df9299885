"""Following the objects that the user drew boxes around, frame by frame, by the segmenter's memory."""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy

from masklet.errors import MaskletError
from masklet.models import Glance, Memory, Reading
from masklet.ops.colour import colour_histograms, histogram_vector
from masklet.settings import BoxPrompt
from masklet.structures.arrays import FloatArray
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.masks import Mask
from masklet.structures.tracklets import Observation, TrackerState, Tracklets
from masklet.structures.tracks import Origin
from masklet.trackers.staged.proposals import MIN_AREA, merits

_MARGIN, _SEARCH = 0.25, 0.1  # around an object, and more for each frame since it was seen, in its own sizes
_MEMORABLE = 0.5  # a mask that the network trusts less would lead it astray
_BRIEF = 6  # frames; an object that was lost for longer must show its colours again
_RETURNS = 0.75
SAME_THING = 0.6  # the IoU from which two masks are of one object
_OUTSIDE = -10.0


@dataclass
class MemoryBank:
    """What is remembered of one object."""

    first: FloatArray
    recent: FloatArray
    """The latest memory first."""
    colours: FloatArray
    box: FloatArray
    lost: int = 0
    """For how many frames it has not been seen."""

    def surroundings(self) -> FloatArray:
        margin = (_MARGIN + _SEARCH * self.lost) * (self.box[2:] - self.box[:2]).max()
        return self.box + margin * np.array([-1, -1, 1, 1])

    def to_json(self) -> str:
        arrays = {name: np.array(value) for name, value in vars(self).items()}
        return base64.b64encode(safetensors.numpy.save(arrays)).decode()

    @classmethod
    def from_json(cls, text: str) -> "MemoryBank":
        fields: dict[str, Any] = safetensors.numpy.load(base64.b64decode(text))
        return cls(lost=int(fields.pop("lost")), **fields)


class BoxTracker:
    """Each prompt's object is a tracklet, from the prompt's frame on. Windows may run backwards in time."""

    def __init__(self, memory: Memory, prompts: Sequence[BoxPrompt]) -> None:
        self._memory = memory
        self._prompts = prompts

    @property
    def labels(self) -> Sequence[str]:
        return list(dict.fromkeys(prompt.label for prompt in self._prompts))

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Tracklets, TrackerState]:
        banks = {int(tracklet): MemoryBank.from_json(text) for tracklet, text in (state or {}).items()}
        tracklets: Tracklets = {}
        for frame in window.frames:
            for tracklet, observation in self._step(frame, banks):
                tracklets.setdefault(tracklet, []).append(observation)
            advance()
        return tracklets, {str(tracklet): bank.to_json() for tracklet, bank in sorted(banks.items())}

    def _step(self, frame: DecodedFrame, banks: dict[int, MemoryBank]) -> Iterator[tuple[int, Observation]]:
        given = {n: np.array(p.box, float) for n, p in enumerate(self._prompts) if p.frame == frame.index}
        if not banks and not given:
            return
        nothing = np.zeros(0, np.float32)
        arriving = {n: MemoryBank(nothing, nothing, nothing, box) for n, box in given.items()}
        around = [bank.surroundings() for bank in (banks | arriving).values()]
        glance = self._memory.look(frame.image, np.array(around))
        found = _apart({n: glance.recall(q.first, list(q.recent)) for n, q in sorted(banks.items())})
        for tracklet, bank in banks.items():
            reading, bank.lost = found.get(tracklet), bank.lost + 1
            if reading and self._recognise(bank, frame, mask := glance.mask(reading)):
                bank.box, bank.lost = np.array(mask.main_box(), float), 0
                if reading.iou >= _MEMORABLE:
                    bank.recent = np.array([glance.memorise(reading), *bank.recent][: self._memory.count - 1])
                    bank.colours = 0.95 * bank.colours + 0.05 * colour_histograms(frame.image, mask)
                yield tracklet, Observation(frame.index, mask, reading.iou, Origin.FOLLOWED)
        for tracklet, box in given.items():
            reading, mask = self._first_sight(glance, box, self._prompts[tracklet])
            memory = glance.memorise(replace(reading, logits=100 * reading.logits))  # beyond doubt
            banks[tracklet] = MemoryBank(memory, memory[None], colour_histograms(frame.image, mask), box)
            yield tracklet, Observation(frame.index, mask, 1.0, Origin.FOLLOWED)

    def _first_sight(self, glance: Glance, box: FloatArray, prompt: BoxPrompt) -> tuple[Reading, Mask]:
        readings = glance.prompt(box)
        masks = [glance.mask(reading) for reading in readings]
        best = merits([(m, reading.iou) for m, reading in zip(masks, readings, strict=True)], box).argmax()
        if not masks[best].area:
            raise MaskletError(f"the segmenter finds no object in the box {prompt}")
        return readings[best], masks[best]

    def _recognise(self, bank: MemoryBank, frame: DecodedFrame, mask: Mask) -> bool:
        """Once its object has gone, the network is apt to take the next one of its kind for it."""
        if mask.area < MIN_AREA or bank.lost <= _BRIEF:
            return mask.area >= MIN_AREA
        seen = histogram_vector(colour_histograms(frame.image, mask))
        return float(seen @ histogram_vector(bank.colours)) >= _RETURNS


def _apart(readings: Mapping[int, Reading | None]) -> dict[int, Reading]:
    """Each pixel goes to the object that is surest of it. Of two that claim one thing, one is hidden."""
    kept: dict[int, Reading] = {}
    found = [(tracklet, reading) for tracklet, reading in readings.items() if reading]
    for tracklet, reading in sorted(found, key=lambda pair: -pair[1].iou):
        cells = Mask.from_array(reading.logits > 0)
        if all(cells.iou(Mask.from_array(other.logits > 0)) < SAME_THING for other in kept.values()):
            kept[tracklet] = reading
    surest = np.max([reading.logits for reading in kept.values()], 0, initial=0)
    return {
        tracklet: replace(r, logits=np.where((r.logits < surest) & (surest > 0), _OUTSIDE, r.logits))
        for tracklet, r in kept.items()
    }
