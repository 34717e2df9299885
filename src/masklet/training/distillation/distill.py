"""`distill`, in which the default method labels footage and a small HEVis is trained on the labels."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from masklet.errors import MaskletError, file_errors_explained
from masklet.models import Classifier, Detector, Embedder, Segmenter
from masklet.pipeline import Pipeline
from masklet.settings import LABEL_FRAMES, MOTION, BoxLike, Settings, check_size
from masklet.structures.images import RgbImage
from masklet.training.data.datasets import Dataset
from masklet.training.data.frame_cache import FrameCache
from masklet.training.distillation import pseudo_labels
from masklet.training.distillation.agreement import Agreement, baseline_settings, compare
from masklet.training.distillation.labelling import MIN_FRAMES, PseudoLabeller, find_footage
from masklet.training.engine.job import Job, Paths, as_paths, check_data
from masklet.training.hevis.recipes import RECIPES
from masklet.training.hevis.train import Trained, train_hevis
from masklet.utils.files import PathLike
from masklet.utils.progress import Progress
from masklet.vocabulary import find_class, parse_class_names

_EMPTY_SHARE = 0.1  # of the clips, however much of the footage shows nothing


@dataclass(frozen=True)
class Distilled(Trained):
    """A student model, and the measurements that say whether it is worth using.

    It has the attributes of `Trained` too, and can be used as the path of its folder.

    Attributes:
        labels: The folder of the clips that it was trained on, and of their model-labelled tracks.
        held_out_frames: The number of frames on which agreement was measured.
        agreement: The agreement with the teacher on those frames, of the `student` and of the presets
            `balanced` and `fast`.
    """

    labels: Path
    held_out_frames: int
    agreement: dict[str, Agreement]


def _teacher_settings(
    shared: Settings, boxes: Sequence[BoxLike], preset: str | None, fps: float | None
) -> Settings:
    settings = replace(shared, preset=preset or ("balanced" if boxes else "accurate"), fps=fps)
    if boxes:
        # With boxes, `Settings` refuses any detector but the default one.
        return replace(settings.for_video(boxes=boxes), detector=shared.detector)
    return (
        settings
        if shared.max_objects
        else replace(settings, min_confidence=pseudo_labels.MIN_TEACHER_CONFIDENCE)
    )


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
    detector: PathLike | Detector | Callable[[RgbImage], Any] = Settings.detector,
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
    """Train a fast HEVis model (the student) on tracks that the default method (the teacher) labels.

    Every fifth clip is held out, to compare the student and two presets with the teacher. The same call again
    reuses the labels, and resumes the training or returns the finished model.

    Args:
        videos: Videos, folders of them, or results of `run`, which are not labelled again. If a result's
            video has moved, give that too.
        output: The folder for the model.
        minutes: How long to train, by default 20. Labelling and comparing come on top.
        steps: The number of training steps, in place of `minutes`.
        classes: The classes to learn. Other objects count as background. By default all that the teacher
            finds.
        boxes: Boxes for the teacher to follow through a single video, as for `run`, for objects that no
            detector knows. Box every individual, since one without a box is learned as background.
        max_objects: The teacher's limit on the number of objects, as for `run`.
        label_frames: The most frames to label and train on, at least 40. Longer footage is sampled in evenly
            spread clips of up to 60 frames.
        labels: The folder for the clips and their tracks, by default `output` with `-labels` appended.
            Several models can share one.
        preset: The teacher's preset, by default `accurate`, or `balanced` with `boxes`.
        detector: The teacher's detector: a hub name, a folder, an instance, or `motion`.
        segmenter: The teacher's segmenter: a hub name, a folder or an instance.
        classifier: The teacher's classifier, likewise.
        reid: The re-identification network of the teacher and of the comparison, likewise.
        fps: The frame rate at which the videos are read, as for `run`.
        size: The short side, in pixels, at which the student sees a frame. By default the `small` recipe's.
        seed: The seed of the student's initial weights and of its training clips.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        overwrite: Whether to replace a model that masklet trained, or unfinished training with other
            settings.
        progress: A function that is called with a stage's name, the work done and the total.

    Returns:
        The student, with its agreement with the teacher and its speed.

    Raises:
        MaskletError: If an argument is invalid, the footage has too few frames or objects, or `output` holds
            a model or training with other settings.
    """
    paths = as_paths(videos)
    check_data(paths)
    check_size(size)
    if label_frames < MIN_FRAMES:
        raise MaskletError(f"`label_frames` must be at least {MIN_FRAMES}, not {label_frames}")
    checkpoints = [
        each for each in (detector, segmenter, classifier, reid) if isinstance(each, str | os.PathLike)
    ]
    job = Job(output, checkpoints, minutes, steps, seed, device, overwrite, progress)
    footage = find_footage(paths, fps)
    # Beside the model and not in it, so that the clips aren't passed on with it.
    folder = Path(labels or f"{Path(output).resolve()}-labels")
    shared = Settings(detector=detector, segmenter=segmenter, classifier=classifier, reid=reid)
    if max_objects is not None or detector == MOTION:  # both go by the wanted classes
        shared = replace(shared, max_objects=max_objects, classes=parse_class_names(classes))
    teacher = Pipeline(_teacher_settings(shared, boxes, preset, fps), device=device)
    labeller = PseudoLabeller(folder, label_frames, teacher, job.report)

    sought = [pseudo_labels.searched_classes(each, teacher) for each in footage]
    given = [track.label for each in footage for track in each.tracks or ()]
    known = list(dict.fromkeys(chain(*sought, given)))
    wanted = [find_class(name, known) for name in parse_class_names(classes)]
    pseudo_labels.check_classes_searched(footage, sought, wanted, bool(boxes))
    needs_teacher = any(each.tracks is None for each in footage)
    record = teacher.components.record(teacher.settings) if needs_teacher else None
    fingerprints = [each.video.fingerprint for each in footage]
    job.check_request(
        footage=fingerprints, teacher=record, wanted=wanted, label_frames=label_frames, size=size
    )
    with job.accelerator.main_process_first():
        clips = labeller.label(footage)
    names = pseudo_labels.classes_found(clips, wanted, folder)
    pseudo_labels.check_classes_searched(footage, sought, names, bool(boxes))
    targets = [pseudo_labels.training_targets(tracks, names) for tracks in clips]
    held = pseudo_labels.held_out(targets)
    recipe = RECIPES["small"]
    recipe = replace(recipe, size=size or recipe.size, jitter=0.2, recolour=0.5, sampling="keyframes")

    def frame_cache(held_out: bool, has_objects: bool) -> FrameCache:
        chosen = [
            tracks
            for index, tracks in enumerate(targets)
            if (index in held) == held_out and bool(tracks) == has_objects
        ]
        cache_folder = job.workspace.frames / f"{held_out}-{has_objects}"
        return FrameCache(Dataset(folder, chosen), names, recipe.size, cache_folder, keep_empty=True)

    caches = [frame_cache(held_out=False, has_objects=has_objects) for has_objects in (True, False)]
    training = [cache for cache in caches if cache.cached_videos]
    weights = [1 - _EMPTY_SHARE, _EMPTY_SHARE][: len(training)]
    validation = [frame_cache(held_out=True, has_objects=True)]
    model = train_hevis(job, recipe, names, training, weights, validation, "agreement")

    references = [pseudo_labels.reference(clips[index], names) for index in held]
    baseline = None if boxes else baseline_settings(footage[0].settings, shared, names, device)
    if baseline is None:  # the presets follow boxes, so they have nothing to do in an empty clip
        references = [tracks for tracks in references if tracks]
    agreement = compare(model, references, shared, baseline, device, job.report) if job.is_main else {}
    frames = sum(tracks.video.num_frames for tracks in references)
    return Distilled(**vars(model), labels=folder, held_out_frames=frames, agreement=agreement)
