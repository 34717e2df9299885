"""`train`."""

import json
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from masklet.errors import MaskletError, unknown
from masklet.formats.loading import PathLike
from masklet.hevis import Config
from masklet.pipeline.running import Progress
from masklet.settings import check_size
from masklet.training.clips import Clips
from masklet.training.corpus import Corpus
from masklet.training.datasets import DataSet, choose_classes
from masklet.training.hevis_task import HevisTask, Objective, pretrained_network
from masklet.training.loop import Loop, start_processes
from masklet.training.recipes import DEFAULT_MINUTES, RECIPES, Recipe
from masklet.training.workspace import Workspace

log = logging.getLogger(__name__)

Paths = PathLike | Sequence[PathLike]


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
    paths, checks, footage = map(_paths, (data, validation, footage))
    _check(paths, minutes, steps, weights, seed)
    check_size(size)
    accelerator = start_processes(device)
    main, workspace = accelerator.is_main_process, Workspace(Path(output))
    report = progress if progress and main else lambda *_: None
    recipe = _recipe(recipe or ("small" if accelerator.device.type == "cpu" else "paper"))
    recipe = replace(recipe, encoder=encoder or recipe.encoder, size=size or recipe.size)

    sets = [DataSet.read(path, footage) for path in (*paths, *checks)]
    names = choose_classes(sets[: len(paths)], classes)
    corpora = [Corpus(each, names, recipe.size, workspace.frames / str(n)) for n, each in enumerate(sets)]
    learned, held_out = corpora[: len(paths)], corpora[len(paths) :]
    weights = weights or [corpus.num_frames for corpus in learned]
    asked = {
        "data": [corpus.fingerprint() for corpus in corpora],
        "weights": weights,
        "classes": names,
        "recipe": asdict(recipe),
        "minutes": minutes,
        "steps": steps,
        "seed": seed,
    }
    request = json.loads(json.dumps(asked))
    if not overwrite and workspace.finished(request):
        log.info("%s is finished already, with these settings", output)
        return _trained(workspace)

    torch.manual_seed(seed)
    network, architecture = pretrained_network(recipe, len(names))
    accelerator.wait_for_everyone()
    if main:
        workspace.begin(request)
        _prepare(corpora, report)
    accelerator.wait_for_everyone()
    config = Config(names, architecture, recipe.size, recipe.overlap, recipe.sampling, recipe.multi_scale, {})
    clips = Clips([corpus.reels for corpus in learned], weights, recipe, seed)
    reels = [reel for corpus in held_out or learned for reel in corpus.reels]
    objective = Objective(network, architecture, recipe)
    task = HevisTask(objective, config, recipe, clips, seed, reels, held_out=bool(checks))
    loop = Loop(task, accelerator)

    total = workspace.steps or steps or (None if minutes else recipe.steps)
    total = total or loop.steps_in(60 * (minutes or DEFAULT_MINUTES))
    if main:
        workspace.plan(request, total)
        log.info(
            "Training %d steps of the %s recipe on %s; curves are in %s",
            total,
            recipe.name,
            accelerator.device,
            workspace.logs,
        )
    figures = loop.run(
        total, workspace.snapshot, workspace.logs, lambda step: report("training", step, total)
    )
    if main:
        history = {"request": request, "steps": total, "figures": figures}
        workspace.finish(replace(config, training=history), network.state_dict())
    accelerator.wait_for_everyone()
    return _trained(workspace)


def _paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def _check(
    paths: Sequence[Path],
    minutes: float | None,
    steps: int | None,
    weights: Sequence[float] | None,
    seed: int,
) -> None:
    if not paths:
        raise MaskletError("there is no data to train on")
    if minutes is not None and steps is not None:
        raise MaskletError("give --minutes or --steps, not both")
    for name, values in (("minutes", [minutes]), ("steps", [steps]), ("weights", weights or [])):
        if wrong := [value for value in values if value is not None and not 0 < value < math.inf]:
            raise MaskletError(f"--{name} must be above 0, not {wrong[0]}")
    if weights and len(weights) != len(paths):
        raise MaskletError(f"there are {len(weights)} weights for {len(paths)} data sets")
    if not 0 <= seed < 2**31:
        raise MaskletError(f"--seed must be from 0 to {2**31 - 1}, not {seed}")


def _recipe(recipe: str | Recipe) -> Recipe:
    if isinstance(recipe, str) and recipe not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)
    return RECIPES[recipe] if isinstance(recipe, str) else recipe


def _prepare(corpora: Sequence[Corpus], report: Progress) -> None:
    done, total = 0, sum(corpus.num_frames for corpus in corpora)

    def advance(frames: int) -> None:
        nonlocal done
        report("reading", done := done + frames, total)

    for corpus in corpora:
        corpus.write(advance)


def _trained(workspace: Workspace) -> Trained:
    config = Config.read(workspace.folder)
    return Trained(workspace.folder, config.classes, config.training["steps"], config.training["figures"])
