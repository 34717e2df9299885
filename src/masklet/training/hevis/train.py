"""`train`, which trains HEVis on annotated footage."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from masklet.errors import file_errors_explained, unknown_name_error
from masklet.settings import check_size
from masklet.trackers.hevis import Config
from masklet.trackers.hevis.config import WEIGHTS
from masklet.training.data.datasets import Dataset, choose_classes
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
    """A trained HEVis model. It can be used as the path of its folder, as in `run(model=...)`.

    Attributes:
        folder: The model's folder.
        classes: The classes that it predicts.
        steps: The number of steps that it was trained for.
        figures: The scores of the last validation by name, in percent.
    """

    folder: Path
    classes: tuple[str, ...]
    steps: int
    figures: dict[str, float]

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
    """Train a HEVis model on annotated videos or images.

    Every frame counts as fully annotated: what has no mask is background, except for crowds and ignore
    regions. The same call again resumes an interrupted run, or returns the model if it is finished.

    Args:
        data: One or more datasets, each a result of `run` or in any format that masklet reads.
        output: The folder for the model.
        minutes: How long to train. It is turned into steps once, by timing a few. Reading the data comes
            on top.
        steps: The number of steps, in place of `minutes`. With neither, the recipe decides.
        recipe: `small`, `paper`, or a changed copy of one of `masklet.training.RECIPES`. By default `small`
            on a CPU, and `paper` otherwise.
        classes: The classes to learn, or the name of a vocabulary such as `ytvis2019`. Other objects count
            as background. By default all that the datasets have objects of.
        weights: Each dataset's share of the clips. By default in proportion to its frames.
        validation: Datasets to score on, and not train on. Without any, training clips are scored.
        footage: More folders in which to look for the annotations' images and videos.
        encoder: A hub name or a folder whose safetensors hold a ResNet. By default the recipe's.
        size: The short side, in pixels, at which the network sees a frame. By default the recipe's.
        seed: The seed of the initial weights and of the clips.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        overwrite: Whether to replace a model that masklet trained, or unfinished training with other
            settings. The old model stays whole until the new one is finished.
        progress: A function that is called with a stage's name, the work done and the total.

    Returns:
        The trained model.

    Raises:
        MaskletError: If an argument or the data is invalid, `output` holds a model or training with other
            settings, or training diverges.
    """
    paths, validation_paths, footage = map(as_paths, (data, validation, footage))
    check_data(paths, weights)
    check_size(size)
    if not encoder and isinstance(recipe, Recipe):
        encoder = recipe.encoder
    job = Job(output, [encoder] if encoder else [], minutes, steps, seed, device, overwrite, progress)
    recipe = _find_recipe(recipe or ("small" if job.accelerator.device.type == "cpu" else "paper"))
    recipe = replace(recipe, encoder=encoder or recipe.encoder, size=size or recipe.size)
    datasets = [Dataset.read(path, footage) for path in (*paths, *validation_paths)]
    names = choose_classes(datasets[: len(paths)], classes)
    caches = [
        FrameCache(dataset, names, recipe.size, job.workspace.frames / str(index))
        for index, dataset in enumerate(datasets)
    ]
    training, held_out = caches[: len(paths)], caches[len(paths) :]
    return train_hevis(
        job, recipe, names, training, weights or [cache.num_frames for cache in training], held_out
    )


def train_hevis(
    job: Job,
    recipe: Recipe,
    classes: tuple[str, ...],
    training: Sequence[FrameCache],
    weights: Sequence[float],
    held_out: Sequence[FrameCache],
    metric: str = "J&F",
) -> Trained:
    """Train on frame caches, unless the model is finished. `metric` is the validation score's name."""
    caches = [*training, *held_out]
    fingerprints = [cache.fingerprint() for cache in caches]
    if job.check_request(data=fingerprints, weights=weights, classes=classes, recipe=recipe.to_json()):
        log.info("%s is finished already, with these settings", job.workspace.folder)
    else:
        torch.manual_seed(job.seed)
        network, architecture = pretrained_network(recipe, len(classes))
        job.begin(caches)
        config = Config(
            classes, architecture, recipe.size, recipe.overlap, recipe.sampling, recipe.multi_scale, {}
        )
        clips = Clips([cache.cached_videos for cache in training], weights, recipe, job.seed)
        validation_videos = [video for cache in held_out or training for video in cache.cached_videos]
        split = "held-out clips" if held_out else "training clips"
        objective = Objective(network, architecture, recipe)
        task = HevisTask(objective, config, recipe, clips, job.seed, validation_videos, metric, split)
        history = job.run(task, f"the {recipe.name} recipe", DEFAULT_MINUTES, recipe.steps)

        def write(folder: Path) -> None:
            write_tensors(folder / WEIGHTS, network.state_dict())
            replace(config, training=history).write(folder)

        job.finish(write)
    return Trained(job.workspace.folder, classes, job.history["steps"], job.history["figures"])


def _find_recipe(recipe: str | Recipe) -> Recipe:
    if isinstance(recipe, str) and recipe not in RECIPES:
        raise unknown_name_error("recipe", recipe, RECIPES)
    return RECIPES[recipe] if isinstance(recipe, str) else recipe
