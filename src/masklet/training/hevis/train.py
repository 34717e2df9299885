"""`train`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from masklet.errors import file_errors_explained, unknown_name_error
from masklet.settings import check_size
from masklet.trackers.hevis import Config
from masklet.trackers.hevis.config import WEIGHTS
from masklet.training.data.datasets import DataSet, choose_classes
from masklet.training.data.frame_cache import FrameCache
from masklet.training.engine.job import Job, Paths, as_paths, check_data
from masklet.training.engine.snapshots import write_tensors
from masklet.training.hevis.clips import Clips
from masklet.training.hevis.recipes import DEFAULT_MINUTES, RECIPES, Recipe
from masklet.training.hevis.task import HevisTask, Objective, pretrained_network
from masklet.utils.files import PathLike
from masklet.utils.progress import Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """A finished model. It stands for its folder wherever a path is wanted, as in `run(model=...)`."""

    folder: Path
    classes: tuple[str, ...]
    steps: int
    figures: dict[str, float]
    """Those of the last validation."""

    def __fspath__(self) -> str:
        return str(self.folder)


@file_errors_explained()
def train(
    data: Paths,
    output: PathLike,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    recipe: str | Recipe | None = None,
    classes: str | Sequence[str] | None = None,
    weights: Sequence[float] | None = None,
    validation: Paths = (),
    footage: Paths = (),
    encoder: str | None = None,
    size: int | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Trained:
    """Train HEVis on annotations in any format that `load_all` reads. `docs/training.md` has the arguments.

    The same call again resumes a run that was killed, or returns the model if it is finished.
    """
    paths, checks, footage = map(as_paths, (data, validation, footage))
    check_data(paths, weights)
    check_size(size)
    encoder = encoder or (recipe.encoder if isinstance(recipe, Recipe) else None)
    job = Job(output, [encoder] if encoder else [], minutes, steps, seed, device, overwrite, progress)
    recipe = _recipe(recipe or ("small" if job.accelerator.device.type == "cpu" else "paper"))
    recipe = replace(recipe, encoder=encoder or recipe.encoder, size=size or recipe.size)
    sets = [DataSet.read(path, footage) for path in (*paths, *checks)]
    names = choose_classes(sets[: len(paths)], classes)
    frame_caches = [
        FrameCache(each, names, recipe.size, job.workspace.frames / str(n)) for n, each in enumerate(sets)
    ]
    learned, held_out = frame_caches[: len(paths)], frame_caches[len(paths) :]
    return teach(
        job, recipe, names, learned, weights or [frame_cache.num_frames for frame_cache in learned], held_out
    )


def teach(
    job: Job,
    recipe: Recipe,
    classes: tuple[str, ...],
    learned: Sequence[FrameCache],
    weights: Sequence[float],
    held_out: Sequence[FrameCache],
    measure: str = "J&F",
) -> Trained:
    """`measure` is what the validation's figure is called."""
    frame_caches, folder = [*learned, *held_out], job.workspace.folder
    marks = [frame_cache.fingerprint() for frame_cache in frame_caches]
    if job.ask(data=marks, weights=weights, classes=classes, recipe=recipe.to_json()):
        log.info("%s is finished already, with these settings", folder)
    else:
        torch.manual_seed(job.seed)
        network, architecture = pretrained_network(recipe, len(classes))
        job.begin(frame_caches)
        config = Config(
            classes, architecture, recipe.size, recipe.overlap, recipe.sampling, recipe.multi_scale, {}
        )
        clips = Clips([frame_cache.cached_videos for frame_cache in learned], weights, recipe, job.seed)
        checks = [
            cached_video for frame_cache in held_out or learned for cached_video in frame_cache.cached_videos
        ]
        figure = f"{measure} on {'held-out' if held_out else 'training'} clips"
        task = HevisTask(
            Objective(network, architecture, recipe), config, recipe, clips, job.seed, checks, figure
        )
        history = job.run(task, f"the {recipe.name} recipe", DEFAULT_MINUTES, recipe.steps)

        def write(folder: Path) -> None:
            write_tensors(folder / WEIGHTS, network.state_dict())
            replace(config, training=history).write(folder)

        job.finish(write)
    return Trained(folder, classes, job.history["steps"], job.history["figures"])


def _recipe(recipe: str | Recipe) -> Recipe:
    if isinstance(recipe, str) and recipe not in RECIPES:
        raise unknown_name_error("recipe", recipe, RECIPES)
    return RECIPES[recipe] if isinstance(recipe, str) else recipe
