"""`finetune`, which adapts one of the default method's networks to annotated footage."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from masklet.config import PRESETS
from masklet.errors import MaskletError, file_errors_explained, unknown_name_error
from masklet.models import Checkpoint
from masklet.models.detector import DetectorCard
from masklet.settings import FINETUNABLE, Settings
from masklet.structures.tracks import NO_CLASS
from masklet.training.data.datasets import Dataset, choose_classes
from masklet.training.data.frame_cache import FrameCache
from masklet.training.engine.job import Job, Paths, as_paths, check_data
from masklet.training.finetuning.classes import (
    DetectorOutputs,
    disambiguate_mouse,
    drop_person_only_images,
    remap_classes,
)
from masklet.training.finetuning.sampling import samples_of
from masklet.utils.files import PathLike
from masklet.utils.progress import Progress
from masklet.vocabulary import parse_class_names

log = logging.getLogger(__name__)

_DEFAULT_MINUTES = 5
_MIN_FRAMES = 8
_REID_SIZE_PIXELS = 256  # its crops are small, and it reads many frames a step


@dataclass(frozen=True)
class Tuned:
    """A fine-tuned network. It can be used as the path of its folder, as in `run(detector=...)`.

    Attributes:
        folder: The checkpoint's folder.
        steps: The number of steps that it was trained for.
        before: The base checkpoint's metrics by name, in percent, on frames that were not trained on.
        after: The same metrics after fine-tuning. If they are worse, keep the base.
    """

    folder: Path
    steps: int
    before: dict[str, float]
    after: dict[str, float]

    def __fspath__(self) -> str:
        return str(self.folder)


@file_errors_explained()
def finetune(
    stage: str,
    data: Paths,
    output: PathLike,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    base: PathLike | None = None,
    classes: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    ignore: str | Sequence[str] | None = None,
    sparse: Paths = (),
    weights: Sequence[float] | None = None,
    validation: Paths = (),
    footage: Paths = (),
    whole: bool = False,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Tuned:
    """Fine-tune the detector, the segmenter or the re-identification network of the default method.

    The same call again resumes an interrupted run, or returns the network if it is finished.

    Args:
        stage: `detector`, which gains new classes beside its old ones; `segmenter`, which learns to outline
            objects as the masks do; or `reid`, which learns to tell individuals apart, and needs video.
        data: One or more datasets, as for `train`. For the detector, boxes are enough: it also reads COCO
            without masks, and Open Images' `*-annotations-bbox.csv`.
        output: The folder for the checkpoint.
        minutes: How long to train, by default 5.
        steps: The number of steps, in place of `minutes`.
        base: The hub name or folder to start from, which may be fine-tuned itself. By default the one that
            `run` uses.
        classes: The classes to learn, or the name of a vocabulary. By default all that have objects.
        rename: New names of classes, by their old ones. Classes that get the same name are merged. A format
            without classes has `object`.
        ignore: The classes whose objects are neither object nor background.
        sparse: The datasets that leave objects unlabelled, so that the detector takes no background from
            them.
        weights: Each dataset's share of the examples. By default they are equal.
        validation: Datasets to score on, and not train on. By default a fifth of each dataset is held out:
            every fifth video or image, or else the end of each video.
        footage: More folders in which to look for the annotations' images and videos.
        whole: Whether to train the backbone too. That needs much more data and time, and the result doesn't
            run in int8.
        seed: The seed of the examples, and of any new weights.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        overwrite: Whether to replace a network that masklet trained, or unfinished training with other
            settings.
        progress: A function that is called with a stage's name, the work done and the total.

    Returns:
        The fine-tuned network, with its metrics before and after.

    Raises:
        MaskletError: If an argument or the data is invalid, there is too little data, or `output` holds a
            network or training with other settings.
    """
    if stage not in FINETUNABLE:
        raise unknown_name_error("stage", stage, FINETUNABLE)
    paths, validation_paths, footage, sparse = map(as_paths, (data, validation, footage, sparse))
    check_data(paths, weights)
    if unknown := [
        path for path in sparse if path.resolve() not in map(Path.resolve, (*paths, *validation_paths))
    ]:
        raise MaskletError(f"`sparse` names one of the data sets, and {unknown[0]} is not among them")
    job = Job(output, [base] if base else [], minutes, steps, seed, device, overwrite, progress)
    checkpoint = Checkpoint(os.fspath(base or getattr(Settings, stage)), stage)

    datasets = [_read_dataset(path, footage, sparse, stage) for path in (*paths, *validation_paths)]
    names = parse_class_names(classes)
    has_no_classes = all(dataset.declared_labels == [NO_CLASS] for dataset in datasets[: len(paths)])
    if len(names) == 1 and not rename and has_no_classes:
        rename = {NO_CLASS: names[0]}
    datasets = remap_classes(datasets, rename or {}, parse_class_names(ignore))
    outputs = None
    if stage == "detector":
        if (card := DetectorCard.of(checkpoint)).has_masks:
            raise checkpoint.unusable("only a detector of boxes can be fine-tuned, and this one gives masks")
        datasets, known = disambiguate_mouse(datasets, card.labels)
        outputs = DetectorOutputs.plan(known, datasets[: len(paths)], datasets[len(paths) :], classes)
    training_classes = outputs.trained if outputs else choose_classes(datasets, classes)
    validation_classes = outputs.classes if outputs else training_classes
    training = [drop_person_only_images(dataset, training_classes) for dataset in datasets[: len(paths)]]
    held_out = datasets[len(paths) :]
    if not held_out:
        min_videos = 2 if stage == "reid" else 1
        splits = [dataset.split(outputs.new if outputs else (), min_videos) for dataset in training]
        training = [most for most, _ in splits]
        held_out = [fifth for _, fifth in splits]
    size = _REID_SIZE_PIXELS if stage == "reid" else PRESETS[Settings.preset].size
    training_caches = [
        FrameCache(dataset, training_classes, size, job.workspace.frames / f"learned-{index}")
        for index, dataset in enumerate(training)
    ]
    validation_caches = [
        FrameCache(dataset, validation_classes, size, job.workspace.frames / f"held-{index}", keep_empty=True)
        for index, dataset in enumerate(held_out)
    ]
    caches = [*training_caches, *validation_caches]

    weights = list(weights or [1] * len(paths))
    if job.check_request(
        stage=stage,
        base=checkpoint.identity,
        whole=whole,
        data=[cache.fingerprint() for cache in caches],
        weights=weights,
        classes=training_classes,
        sparse=[dataset.sparse for dataset in datasets],
    ):
        log.info("%s is finished already, with these settings", output)
        return _tuned(job)
    samples, validation_samples = samples_of(training_caches), samples_of(validation_caches)
    if len(samples) < _MIN_FRAMES or not validation_samples:
        raise MaskletError(
            f"too little data: {len(samples)} frames with objects to learn from and "
            f"{len(validation_samples)} to test on, where it takes {_MIN_FRAMES} and 1; "
            "give more, or some with `validation`"
        )

    checkpoint.fetch()
    # These import transformers, which must wait until the hub's telemetry is switched off.
    from masklet.training.finetuning import detector, reid, segmenter
    from masklet.training.finetuning.task import FinetuneData, FinetuneTask

    torch.manual_seed(seed)
    finetune_data = FinetuneData(checkpoint, samples, weights, validation_samples, whole, seed)
    task: FinetuneTask
    if outputs:
        exhaustive = [outputs.exhaustive(dataset, training_classes) for dataset in training]
        exhaustive += [outputs.exhaustive(dataset, validation_classes) for dataset in held_out]
        task = detector.DetectorTask(finetune_data, outputs.labels, outputs.columns, np.array(exhaustive))
    elif stage == "segmenter":
        task = segmenter.SegmenterTask(finetune_data)
    else:
        task = reid.ReidTask(finetune_data)
    job.begin(caches)
    before = task.validate(str(job.accelerator.device), original=True)[0] if job.is_main else {}
    history = job.run(task, f"the {stage}", _DEFAULT_MINUTES)
    history |= {"before": before, "body": None if whole else checkpoint.backbone}
    job.finish(lambda folder: task.save(folder, history))
    return _tuned(job)


def _read_dataset(path: Path, footage: Sequence[Path], sparse: Sequence[Path], stage: str) -> Dataset:
    """Read a dataset, which is sparse if it is Open Images or one of `sparse`."""
    dataset = Dataset.read(path, footage, boxes=stage == "detector")
    return replace(dataset, sparse=dataset.is_open_images or path.resolve() in map(Path.resolve, sparse))


def _tuned(job: Job) -> Tuned:
    history = job.history
    return Tuned(job.workspace.folder, history["steps"], history["before"], history["figures"])
