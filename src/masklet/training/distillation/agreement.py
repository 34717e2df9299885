"""How closely a quicker method follows the teacher, and how quickly. Neither need be right."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from masklet.evaluation import score
from masklet.pipeline import Pipeline
from masklet.settings import BoxPrompt, Options, Settings
from masklet.structures.tracks import Tracks
from masklet.training.distillation.labelling import quietly
from masklet.training.hevis.train import Trained
from masklet.utils.progress import Progress
from masklet.vocabulary import VOCABULARIES

_PRESETS = "balanced", "fast"


@dataclass(frozen=True)
class Agreement:
    """With model-labelled tracks, in percent. It is not accuracy."""

    jf: float
    """J&F in view: how well the teacher's objects are outlined."""
    hota: float
    """HOTA, which also counts tracks that the teacher doesn't have."""
    frames_a_second: float
    """From decoding to the store, with the networks loaded."""


def box_of(tracks: Tracks, id: int, frame: int) -> BoxPrompt:
    """The box that a user would draw around a track there."""
    shown = next(tracks.frames(frame))
    x0, y0, x1, y1 = shown.boxes[shown.ids.index(id)].tolist()
    return BoxPrompt(frame, (x0, y0, max(x1, x0 + 2), max(y1, y0 + 2)), tracks[id].label)


def clearest_boxes(tracks: Tracks) -> list[BoxPrompt]:
    """Each track's, where it is largest."""
    masks = tracks.masks_by_track().items()
    return [
        box_of(tracks, id, max((mask.area, frame) for frame, mask in own.items())[1]) for id, own in masks
    ]


def measure(
    method: Callable[[Tracks], Pipeline],
    labelled: Sequence[Tracks],
    classes: Collection[str],
    advance: Callable[[], None],
) -> Agreement:
    """`method` gives the pipeline for a clip."""
    pairs, seconds, warm = [], 0.0, None
    for labels in sorted(labelled, key=lambda tracks: -sum(track.num_frames for track in tracks)):
        pipeline, clip = method(labels), labels.video.source or ""
        with quietly():
            pipeline.load()
            warm = warm or [pipeline.run(clip)]  # some graphs load only when a frame needs them
            start = time.perf_counter()
            found = pipeline.run(clip)
            seconds += time.perf_counter() - start
        pairs.append((labels, found.select([track.id for track in found if track.label in classes])))
        advance()
    figures, frames = score(pairs, ["jf", "hota"]).overall, sum(each.video.num_frames for each in labelled)
    return Agreement(figures["J&F_in_view"], figures["HOTA"], frames / seconds)


def rival_settings(
    recorded: Mapping[str, Any], shared: Options, classes: Sequence[str], device: str
) -> Options | None:
    """Any with which a preset names the classes as the teacher did, given what its result `recorded`."""
    settings = shared | {"classes": None}
    if recorded.get("vocabulary") in VOCABULARIES:
        settings["vocabulary"] = recorded["vocabulary"]
    own = Path(recorded.get("detector", "").rpartition("@")[0])  # a folder is recorded with its stamp
    if shared["detector"] == Settings.detector and own.name and own.is_dir():
        settings["detector"] = str(own)
    if recorded.get("boxes") or not {*classes} <= {*Pipeline(device=device, **settings).vocabulary.classes}:
        return None
    return settings | {"classes": classes}


def compare(
    model: Trained,
    tests: Sequence[Tracks],
    shared: Options,
    rival: Options | None,
    device: str,
    report: Progress,
) -> dict[str, Agreement]:
    """Without `rival`, the presets' settings, they follow each object from the teacher's box of it."""
    student = Pipeline(model=model, max_objects=shared["max_objects"], device=device)

    def preset(name: str) -> Callable[[Tracks], Pipeline]:
        if rival:
            pipeline = Pipeline(device=device, **rival | {"preset": name})
            return lambda _: pipeline
        return lambda clip: Pipeline(
            preset=name, boxes=clearest_boxes(clip), segmenter=shared["segmenter"], device=device
        )

    methods = {"student": lambda _: student} | {name: preset(name) for name in _PRESETS}
    done, total = count(1), len(methods) * len(tests)
    return {
        name: measure(method, tests, model.classes, lambda: report("comparing", next(done), total))
        for name, method in methods.items()
    }
