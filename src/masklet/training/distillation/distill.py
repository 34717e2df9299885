"""`distill`: the staged method labels footage, and a small HEVis learns from it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from masklet.errors import MaskletError, file_errors_explained
from masklet.models import Classifier, Detector, Embedder, Segmenter
from masklet.pipeline import Pipeline
from masklet.settings import LABEL_FRAMES, BoxLike, Settings, check_size
from masklet.training.data.datasets import DataSet
from masklet.training.data.frame_cache import FrameCache
from masklet.training.distillation import pseudo_labels
from masklet.training.distillation.agreement import Agreement, compare, rival_settings
from masklet.training.distillation.labelling import LEAST_FRAMES, PseudoLabeller, find_footage
from masklet.training.engine.job import Job, Paths, as_paths, check_data
from masklet.training.hevis.recipes import RECIPES
from masklet.training.hevis.train import Trained, teach
from masklet.utils.files import PathLike
from masklet.utils.progress import Progress
from masklet.vocabulary import find_class, parse_class_names

_EMPTY_SHARE = 0.1  # of the clips, however much of the footage shows nothing


@dataclass(frozen=True)
class Distilled(Trained):
    """A student, and whether it is worth using."""

    labels: Path
    """The folder of the clips that it learned from, and of their model-labelled tracks."""
    held_out_frames: int
    agreement: dict[str, Agreement]
    """With the teacher on the held-out frames: of the `student`, and of the presets `balanced` and `fast`."""


def _teacher_settings(
    shared: Settings, boxes: Sequence[BoxLike], preset: str | None, fps: float | None
) -> Settings:
    settings = replace(shared, preset=preset or ("balanced" if boxes else "accurate"), fps=fps)
    if boxes:
        return replace(settings.for_video(boxes=boxes), detector=shared.detector)  # which refuses any other
    return settings if shared.max_objects else replace(settings, min_confidence=pseudo_labels.DOUBTFUL)


@file_errors_explained()
def distill(
    videos: Paths,
    output: PathLike,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    classes: str | Sequence[str] | None = None,
    boxes: Sequence[BoxLike] = (),
    max_objects: int | None = None,
    label_frames: int = LABEL_FRAMES,
    labels: PathLike | None = None,
    preset: str | None = None,
    detector: PathLike | Detector = Settings.detector,
    segmenter: PathLike | Segmenter = Settings.segmenter,
    classifier: PathLike | Classifier = Settings.classifier,
    reid: PathLike | Embedder = Settings.reid,
    fps: float | None = None,
    size: int | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Distilled:
    """Make a quick model from videos, or from results of them. `docs/teaching.md` has the arguments.

    The same call again reuses the labels, and resumes or returns the model.
    """
    check_data(paths := as_paths(videos))
    check_size(size)
    if label_frames < LEAST_FRAMES:
        raise MaskletError(f"`label_frames` must be at least {LEAST_FRAMES}, not {label_frames}")
    checkpoints = [
        each for each in (detector, segmenter, classifier, reid) if isinstance(each, str | os.PathLike)
    ]
    job = Job(output, checkpoints, minutes, steps, seed, device, overwrite, progress)
    footage = find_footage(paths, fps)
    # Beside the model and not in it, so that the clips aren't passed on with it.
    folder = Path(labels or f"{Path(output).resolve()}-labels")
    shared = Settings(detector=detector, segmenter=segmenter, classifier=classifier, reid=reid)
    if max_objects is not None:  # the limit counts only what is wanted
        shared = replace(shared, max_objects=max_objects, classes=parse_class_names(classes))
    teacher = Pipeline(_teacher_settings(shared, boxes, preset, fps), device=device)
    labeller = PseudoLabeller(folder, label_frames, teacher, job.report)

    knowing = [pseudo_labels.classes_sought(each, teacher) for each in footage]
    given = [track.label for each in footage for track in each.tracks or ()]
    known = list(dict.fromkeys(chain(*knowing, given)))
    wanted = [find_class(name, known) for name in parse_class_names(classes)]
    pseudo_labels.check_sought(footage, knowing, wanted, bool(boxes))
    needs_teacher = any(each.tracks is None for each in footage)
    record = teacher.components.record(teacher.settings) if needs_teacher else None
    marks = [each.video.fingerprint for each in footage]
    job.ask(footage=marks, teacher=record, wanted=wanted, label_frames=label_frames, size=size)
    with job.accelerator.main_process_first():
        stretches = labeller.label(footage)
    names = pseudo_labels.classes_found(stretches, wanted, folder)
    pseudo_labels.check_sought(footage, knowing, names, bool(boxes))
    taught = [pseudo_labels.lesson(tracks, names) for tracks in stretches]
    held = pseudo_labels.held_out(taught)
    recipe = RECIPES["small"]
    recipe = replace(recipe, size=size or recipe.size, jitter=0.2, recolour=0.5)

    def frame_cache(hold: bool, shown: bool) -> FrameCache:
        data = DataSet(folder, [t for n, t in enumerate(taught) if (n in held, bool(t)) == (hold, shown)])
        return FrameCache(data, names, recipe.size, job.workspace.frames / f"{hold}-{shown}", keep_empty=True)

    learned = [each for shown in (True, False) if (each := frame_cache(False, shown)).cached_videos]
    weights = [1 - _EMPTY_SHARE, _EMPTY_SHARE][: len(learned)]
    model = teach(job, recipe, names, learned, weights, [frame_cache(True, True)], "agreement")

    tests = [pseudo_labels.reference(stretches[number], names) for number in held]
    rival = None if boxes else rival_settings(footage[0].settings, shared, names, device)
    tests = tests if rival else list(filter(None, tests))  # with nothing to box, a preset has nothing to do
    agreement = compare(model, tests, shared, rival, device, job.report) if job.is_main else {}
    frames = sum(tracks.video.num_frames for tracks in tests)
    return Distilled(**vars(model), labels=folder, held_out_frames=frames, agreement=agreement)
