"""How closely a quicker method follows the teacher, and how quickly. Neither need be right."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from masklet.evaluation import score
from masklet.pipeline import Pipeline
from masklet.settings import BoxPrompt, Settings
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
    pipeline: Pipeline,
    labelled: Sequence[Tracks],
    classes: Collection[str],
    advance: Callable[[], None],
    from_boxes: bool = False,
) -> Agreement:
    """Run a pipeline on each labelled clip, and score it. With `from_boxes`, it gets each object's box."""
    pairs, seconds = [], 0.0
    busiest_first = sorted(labelled, key=lambda tracks: -sum(track.num_frames for track in tracks))
    for labels in busiest_first:
        run = partial(
            pipeline.run, labels.video.source or "", boxes=clearest_boxes(labels) if from_boxes else None
        )
        with quietly():
            if labels is busiest_first[0]:  # some graphs load only when a frame needs them
                run()
            start = time.perf_counter()
            found = run()
            seconds += time.perf_counter() - start
        pairs.append((labels, found.select([track.id for track in found if track.label in classes])))
        advance()
    figures, frames = score(pairs, ["jf", "hota"]).overall, sum(each.video.num_frames for each in labelled)
    return Agreement(figures["J&F_in_view"], figures["HOTA"], frames / seconds)


def rival_settings(
    recorded: Mapping[str, Any], shared: Settings, classes: Sequence[str], device: str
) -> Settings | None:
    """Return settings with which a preset names the classes as the teacher did, or None if there are none.

    `recorded` are the settings that the teacher's result records, if it had one.
    """
    if recorded.get("boxes"):
        return None
    settings = replace(shared, classes=None)
    if recorded.get("vocabulary") in VOCABULARIES:
        settings = replace(settings, vocabulary=recorded["vocabulary"])
    folder = Path(recorded.get("detector", "").rpartition("@")[0])  # a folder is recorded with its stamp
    if shared.detector == Settings.detector and folder.name and folder.is_dir():
        settings = replace(settings, detector=folder)
    known = Pipeline(settings, device=device).components.vocabulary(settings).classes
    return replace(settings, classes=classes) if set(classes) <= set(known) else None


def compare(
    model: Trained,
    tests: Sequence[Tracks],
    shared: Settings,
    rival: Settings | None,
    device: str,
    report: Progress,
) -> dict[str, Agreement]:
    """Measure the student and the presets. With no `rival` settings, those follow the teacher's boxes."""
    done, total = count(1), (1 + len(_PRESETS)) * len(tests)

    def advance() -> None:
        report("comparing", next(done), total)

    student = Pipeline(model=model, max_objects=shared.max_objects, reid=shared.reid, device=device)
    agreements = {"student": measure(student, tests, model.classes, advance)}
    for preset in _PRESETS:
        pipeline = Pipeline(rival or Settings(segmenter=shared.segmenter), preset=preset, device=device)
        agreements[preset] = measure(pipeline, tests, model.classes, advance, from_boxes=rival is None)
    return agreements
