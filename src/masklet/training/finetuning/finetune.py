"""`finetune`."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from masklet.errors import MaskletError, file_errors_explained, unknown_name_error
from masklet.models import Checkpoint
from masklet.models.detector import DetectorCard
from masklet.settings import FINETUNABLE, PRESETS, Settings
from masklet.structures.tracks import NO_CLASS
from masklet.training.data.datasets import DataSet, choose_classes
from masklet.training.data.frame_cache import FrameCache
from masklet.training.engine.job import Job, Paths, as_paths, check_data
from masklet.training.finetuning.classes import Outputs, remapped, thinned, with_two_mice
from masklet.training.finetuning.sampling import samples_of
from masklet.utils.files import PathLike
from masklet.utils.progress import Progress
from masklet.vocabulary import parse_class_names

log = logging.getLogger(__name__)

_MINUTES = 5
_LEAST_FRAMES = 8
_REID_SIZE = 256  # its crops are small, and it reads many frames a step


@dataclass(frozen=True)
class Tuned:
    """A fine-tuned network. It stands for its folder wherever one is wanted, as in `run(detector=...)`."""

    folder: Path
    steps: int
    before: dict[str, float]
    after: dict[str, float]
    """The same figures, in percent, on frames that it did not learn from."""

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
    """Fine-tune the `detector`, the `segmenter` or `reid`. `docs/teaching.md` has the arguments.

    The same call again resumes a run that was killed, or returns the network if it is finished.
    """
    if stage not in FINETUNABLE:
        raise unknown_name_error("stage", stage, FINETUNABLE)
    paths, checks, footage, sparse = map(as_paths, (data, validation, footage, sparse))
    check_data(paths, weights)
    if strays := [path for path in sparse if path.resolve() not in map(Path.resolve, (*paths, *checks))]:
        raise MaskletError(f"`sparse` names one of the data sets, and {strays[0]} is not among them")
    job = Job(output, [base] if base else [], minutes, steps, seed, device, overwrite, progress)
    checkpoint = Checkpoint(os.fspath(base or getattr(Settings, stage)), stage)

    sets = [DataSet.read(path, footage, boxes=stage == "detector") for path in (*paths, *checks)]
    thin = [path.resolve() in map(Path.resolve, sparse) for path in (*paths, *checks)]
    sets = [replace(each, sparse=each.is_open_images or said) for each, said in zip(sets, thin, strict=True)]
    names = parse_class_names(classes)
    if len(names) == 1 and not rename and all(each.listed == [NO_CLASS] for each in sets[: len(paths)]):
        rename = {NO_CLASS: names[0]}
    sets, outputs = remapped(sets, rename or {}, parse_class_names(ignore)), None
    if stage == "detector":
        sets, known = with_two_mice(sets, DetectorCard.of(checkpoint).labels)
        outputs = Outputs.plan(known, sets[: len(paths)], sets[len(paths) :], classes)
    learned, held_out = sets[: len(paths)], sets[len(paths) :]
    taught = outputs.taught if outputs else choose_classes(sets, classes)
    learned = [thinned(each, taught) for each in learned]
    if not held_out:
        parts = [each.split(outputs.new if outputs else (), 1 + (stage == "reid")) for each in learned]
        learned, held_out = [most for most, _ in parts], [fifth for _, fifth in parts]
    tested = outputs.classes if outputs else taught
    size, frames = _REID_SIZE if stage == "reid" else PRESETS[Settings.preset].size, job.workspace.frames
    lessons = [FrameCache(each, taught, size, frames / f"learned-{n}") for n, each in enumerate(learned)]
    tests = [
        FrameCache(each, tested, size, frames / f"held-{n}", keep_empty=True)
        for n, each in enumerate(held_out)
    ]

    weights = list(weights or [1] * len(paths))
    marks = [frame_cache.fingerprint() for frame_cache in (*lessons, *tests)]
    request = {"data": marks, "weights": weights, "classes": taught, "sparse": [each.sparse for each in sets]}
    if job.ask(stage=stage, base=checkpoint.identity, whole=whole, **request):
        log.info("%s is finished already, with these settings", output)
        return _tuned(job)
    samples, trials = samples_of(lessons), samples_of(tests)
    if len(samples) < _LEAST_FRAMES or not trials:
        raise MaskletError(
            f"too little data: {len(samples)} frames with objects to learn from and {len(trials)} to test "
            f"on, where it takes {_LEAST_FRAMES} and 1; give more, or some with `validation`"
        )

    checkpoint.fetch()
    from masklet.training.finetuning import (
        detector,  # after the hub is silenced
        reid,
        segmenter,
    )
    from masklet.training.finetuning.task import FinetuneData, FinetuneTask

    torch.manual_seed(seed)
    finetune_data = FinetuneData(checkpoint, samples, weights, trials, whole, seed)
    task: FinetuneTask
    if outputs:
        complete = [outputs.complete(s, taught) for s in learned] + [
            outputs.complete(s, tested) for s in held_out
        ]
        task = detector.DetectorTask(finetune_data, outputs.labels, outputs.columns, np.array(complete))
    else:
        task = (
            segmenter.SegmenterTask(finetune_data) if stage == "segmenter" else reid.ReidTask(finetune_data)
        )
    job.begin([*lessons, *tests])
    before = task.validate(str(job.accelerator.device), original=True)[0] if job.is_main else {}
    history = job.run(task, f"the {stage}", _MINUTES) | {"before": before}
    job.finish(lambda folder: task.save(folder, history | {"body": None if whole else checkpoint.backbone}))
    return _tuned(job)


def _tuned(job: Job) -> Tuned:
    return Tuned(job.workspace.folder, *(job.history[name] for name in ("steps", "before", "figures")))
