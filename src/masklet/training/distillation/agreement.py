"""Measuring a faster method's agreement with the teacher's pseudo-labels, and its speed."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from masklet.evaluation import score
from masklet.pipeline import Pipeline
from masklet.settings import MOTION, BoxPrompt, Settings
from masklet.structures.tracks import Tracks
from masklet.training.distillation.labelling import silence_pipeline_log
from masklet.training.hevis.train import Trained
from masklet.utils.progress import Progress
from masklet.vocabulary import VOCABULARIES

_PRESETS = "balanced", "fast"


@dataclass(frozen=True)
class Agreement:
    """How closely a method matches the teacher's model-labelled tracks, and how fast it runs.

    Agreement is not accuracy, since the teacher makes mistakes too.

    Attributes:
        jf: J&F in view, in percent: how well the teacher's objects are outlined.
        hota: HOTA, in percent, which also counts the tracks that the teacher doesn't have.
        frames_a_second: The speed from decoding to the store, with the networks loaded.
    """

    jf: float
    hota: float
    frames_a_second: float


def box_prompt(tracks: Tracks, id: int, frame: int) -> BoxPrompt:
    """Return a track's bounding box in one frame as a prompt, at least 2 pixels wide and high."""
    annotated = next(tracks.frames(frame))
    x0, y0, x1, y1 = annotated.boxes[annotated.ids.index(id)].tolist()
    return BoxPrompt(frame, (x0, y0, max(x1, x0 + 2), max(y1, y0 + 2)), tracks[id].label)


def largest_boxes(tracks: Tracks) -> list[BoxPrompt]:
    """Return a box prompt for each track, on the frame where its mask is largest."""
    prompts = []
    for id, masks in tracks.masks_by_track().items():
        _, frame = max((mask.area, frame) for frame, mask in masks.items())
        prompts.append(box_prompt(tracks, id, frame))
    return prompts


def measure(
    pipeline: Pipeline,
    references: Sequence[Tracks],
    classes: Collection[str],
    advance: Callable[[], None],
    from_boxes: bool = False,
) -> Agreement:
    """Run a pipeline on each reference's clip, and score it. `from_boxes` prompts it with their boxes."""
    pairs, seconds = [], 0.0
    busiest_first = sorted(references, key=lambda tracks: -sum(track.num_frames for track in tracks))
    for reference in busiest_first:
        run = partial(
            pipeline.run, reference.video.source or "", boxes=largest_boxes(reference) if from_boxes else None
        )
        with silence_pipeline_log():
            if reference is busiest_first[0]:  # some graphs load only when a frame needs them
                run()
            start = time.perf_counter()
            predicted = run()
            seconds += time.perf_counter() - start
        pairs.append(
            (reference, predicted.select([track.id for track in predicted if track.label in classes]))
        )
        advance()
    metrics = score(pairs, ["jf", "hota"]).overall
    num_frames = sum(reference.video.num_frames for reference in references)
    return Agreement(metrics["J&F_in_view"], metrics["HOTA"], num_frames / seconds)


def baseline_settings(
    recorded: Mapping[str, Any], shared: Settings, classes: Sequence[str], device: str
) -> Settings | None:
    """Return settings with which a preset names the classes as the teacher did, or None if there are none.

    `recorded` are the settings that the teacher's result records, if it had one.
    """
    if (
        recorded.get("boxes")
        or recorded.get("detections")
        or MOTION in (recorded.get("detector"), shared.detector)
    ):
        return None
    settings = replace(shared, classes=None)
    if recorded.get("vocabulary") in VOCABULARIES:
        settings = replace(settings, vocabulary=recorded["vocabulary"])
    folder = Path(recorded.get("detector", "").rpartition("@")[0])  # a folder is recorded as path@digest
    if shared.detector == Settings.detector and folder.name and folder.is_dir():
        settings = replace(settings, detector=folder)
    known = Pipeline(settings, device=device).components.vocabulary(settings).classes
    return replace(settings, classes=classes) if set(classes) <= set(known) else None


def compare(
    model: Trained,
    references: Sequence[Tracks],
    shared: Settings,
    baseline: Settings | None,
    device: str,
    report: Progress,
) -> dict[str, Agreement]:
    """Measure the student and the presets. Without `baseline`, the presets follow the teacher's boxes."""
    done = count(1)
    total = (1 + len(_PRESETS)) * len(references)

    def advance() -> None:
        report("comparing", next(done), total)

    student = Pipeline(model=model, max_objects=shared.max_objects, reid=shared.reid, device=device)
    agreements = {"student": measure(student, references, model.classes, advance)}
    for preset in _PRESETS:
        pipeline = Pipeline(baseline or Settings(segmenter=shared.segmenter), preset=preset, device=device)
        agreements[preset] = measure(
            pipeline, references, model.classes, advance, from_boxes=baseline is None
        )
    return agreements
