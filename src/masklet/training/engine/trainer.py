"""The one training loop: accumulation, mixed precision, many processes, curves, validation, resuming."""

import logging
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from datetime import timedelta
from itertools import count
from pathlib import Path
from statistics import mean
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from masklet.errors import MaskletError
from masklet.models import choose_device
from masklet.models.runtime import precision
from masklet.structures.images import RgbImage
from masklet.training.engine import snapshots
from masklet.training.engine.workspace import CURVES_SUFFIX
from masklet.utils.telemetry import import_hub

log = logging.getLogger(__name__)

SNAPSHOT_SECONDS = 60.0
_STEPS_BETWEEN = 50, 1000  # validations
_TIMING_SECONDS = 8
_LOSS_TOLERANCE = 0.1  # how far a loss may stray from its value in f32, as a share of the total loss
_STEPPING = 0.93  # the share of a run that is not validation or snapshots


class Task(Protocol):
    """Something to learn."""

    module: nn.Module
    """From an example and the share of the steps done, to losses that are summed and figures to plot."""
    examples: Any
    """Gives arrays for any number from 0, and always the same for the same number.

    It is pickled for each data worker, so it must not hold the module.
    """
    batch: int
    seed: int
    validations: int
    """How many a run of ordinary length has."""

    def optimiser(self) -> Optimizer: ...

    def rate(self, done: float) -> float:
        """The factor on the learning rates, given the share of the steps done."""

    def validate(self, device: str) -> tuple[Mapping[str, float], Mapping[str, RgbImage]]:
        """Figures, and pictures that show them."""


def ramp(done: float, warm_up: float) -> float:
    """A rate that rises over the warm-up, holds, and falls to 0 over the last two thirds."""
    return min(0.1 + done / warm_up, 1, 1.5 * (1 - done))


def start_processes(device: str) -> Any:
    """An `Accelerator`, with this process's place among any that a launcher started."""
    import_hub()
    import accelerate

    device = choose_device(device)
    if ":" in device:
        os.environ["ACCELERATE_TORCH_DEVICE"] = device
    handlers = [
        accelerate.DistributedDataParallelKwargs(find_unused_parameters=True),
        accelerate.InitProcessGroupKwargs(timeout=timedelta(hours=12)),  # the others wait while data is read
    ]
    mixed = os.environ.get("ACCELERATE_MIXED_PRECISION") or _mixed_precision(device)
    return accelerate.Accelerator(cpu=device == "cpu", mixed_precision=mixed, kwargs_handlers=handlers)


def _mixed_precision(device: str) -> str:
    """Return the mixed precision to try, by Accelerate's name. `Trainer` checks it before the first step."""
    requested = precision.requested_precision()
    if device.startswith("cuda") and requested != "f32":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device == "cpu" and (requested == "bf16" or (requested is None and precision.cpu_has_bf16())):
        return "bf16"
    return "no"


def _losses_agree(losses: Mapping[str, float], reference: Mapping[str, float]) -> bool:
    allowed = _LOSS_TOLERANCE * sum(map(abs, reference.values()))
    return all(abs(losses[name] - loss) <= allowed for name, loss in reference.items())


class Trainer:
    """Each process takes its share of a batch, one example at a time. Only the main one writes."""

    def __init__(self, task: Task, accelerator: Any) -> None:
        self._task, self._accelerator = task, accelerator
        self._passes = math.ceil(task.batch / accelerator.num_processes)
        torch.manual_seed(task.seed)
        with torch.no_grad():  # some layers start from the first data that they see
            task.module.to(accelerator.device)(*self._on_device(task.examples[0]), done=1.0)
        self._check_precision()
        self._plain_optimiser = task.optimiser()
        self._rates = [group["lr"] for group in self._plain_optimiser.param_groups]
        self._module, self._optimiser = accelerator.prepare(task.module, self._plain_optimiser)

    def _check_precision(self) -> None:
        """Compare the first example's losses under mixed precision, or on MPS, with those in plain f32.

        If they differ, mixed precision is switched off, and MPS is refused.
        """
        accelerator, device = self._accelerator, self._accelerator.device
        if device.type == "mps":
            reference = self._first_losses(torch.device("cpu"))
            if not _losses_agree(self._first_losses(device), reference):
                raise MaskletError("this network's losses on MPS differ from the CPU's; use the `device` cpu")
        elif accelerator.mixed_precision != "no":
            reference = self._first_losses(device)
            with accelerator.autocast():
                losses = self._first_losses(device)
            if not _losses_agree(losses, reference):
                from accelerate import AutocastKwargs

                log.warning("The losses differ in %s, so training runs in f32", accelerator.mixed_precision)
                accelerator.autocast_handler = AutocastKwargs(enabled=False)

    def _first_losses(self, device: torch.device) -> dict[str, float]:
        """Move the module to `device`, and return its losses on the first example."""
        example = [torch.as_tensor(array, device=device) for array in self._task.examples[0]]
        torch.manual_seed(self._task.seed)
        with torch.no_grad():
            losses, _ = self._task.module.to(device)(*example, done=1.0)
        return {name: loss.item() for name, loss in losses.items()}

    def steps_in(self, seconds: float) -> int:
        """By timing passes at a learning rate of 0, which leave the weights as they are."""
        examples = self._examples(0)
        times: list[float] = []
        allowed = min(_TIMING_SECONDS, seconds / 10)
        while len(times) < 3 or (len(times) < 20 and self._agreed(sum(times) < allowed)):
            start = time.perf_counter()
            self._step(examples, 1, done=1.0, rate=0.0)
            times.append(time.perf_counter() - start)
        self._plain_optimiser.state.clear()
        a_step = self._passes * mean(times[2:])  # the first two warm up
        return max(self._agreed(int(_STEPPING * seconds / a_step)), 1)

    def run(
        self, steps: int, snapshot: Path, logs: Path, advance: Callable[[int], None]
    ) -> Mapping[str, float]:
        """From the snapshot, if there is one. The main process returns the last validation's figures."""
        scaler, main, first = self._accelerator.scaler, self._accelerator.is_main_process, 0
        facts = (
            snapshots.restore(snapshot, self._task.module, self._plain_optimiser) if snapshot.exists() else {}
        )
        if facts is None and main:
            log.warning("Another version of masklet began this training, so it starts again")
        if facts:
            first = facts["step"]
            if scaler and facts["scaler"]:
                scaler.load_state_dict(facts["scaler"])
            if main:
                log.info("Going on from step %d of %d", first, steps)
        every = sorted([math.ceil(steps / self._task.validations), *_STEPS_BETWEEN])[1]
        examples, saved = self._examples(first), time.monotonic()
        with (
            SummaryWriter(logs, purge_step=first + 1, flush_secs=10, filename_suffix=CURVES_SUFFIX)
            if main
            else nullcontext() as curves
        ):
            for step in range(first + 1, steps + 1):
                rate = self._task.rate(done := (step - 1) / steps)
                figures = self._step(examples, self._passes, done, rate)
                if not math.isfinite(figures["loss/total"]) and not scaler:
                    raise MaskletError(f"training diverged at step {step}; another `seed` may not")
                if not curves:
                    continue
                for name, value in (figures | {"rate": rate * self._rates[0]}).items():
                    curves.add_scalar(name, value, step)
                if time.monotonic() - saved > SNAPSHOT_SECONDS:
                    facts = {"step": step, "scaler": scaler and scaler.state_dict()}
                    snapshots.save(snapshot, self._task.module, self._plain_optimiser, **facts)
                    saved = time.monotonic()
                if step % every == 0 and step < steps:
                    self._validate(curves, step, steps)
                advance(step)
            return self._validate(curves, steps, steps) if curves else {}

    def _step(
        self, examples: Iterator[tuple[int, Any]], passes: int, done: float, rate: float
    ) -> dict[str, float]:
        for group, full in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * full
        means: Counter[str] = Counter()
        for remaining in reversed(range(passes)):
            number, example = next(examples)
            torch.manual_seed(self._task.seed * 2**32 + number)
            with self._accelerator.no_sync(self._module) if remaining else nullcontext():
                losses, figures = self._module(*self._on_device(example), done=done)
                self._accelerator.backward((total := sum(losses.values())) / passes)
            figures = figures | {f"loss/{name}": loss for name, loss in (losses | {"total": total}).items()}
            means.update({name: value.item() / passes for name, value in figures.items()})
        self._optimiser.step()
        self._optimiser.zero_grad()
        return dict(means)

    def _examples(self, step: int) -> Iterator[tuple[int, Any]]:
        """This process's, with their numbers. A GPU needs workers to keep up; a CPU has no core to spare."""
        processes = self._accelerator.num_processes
        first = step * self._passes * processes + self._accelerator.process_index
        workers = 0 if self._accelerator.device.type == "cpu" else min(os.cpu_count() or 1, self._passes, 8)
        loader = DataLoader(self._task.examples, None, sampler=count(first, processes), num_workers=workers)
        return zip(count(first, processes), loader)

    def _on_device(self, example: Any) -> list[Tensor]:
        return [torch.as_tensor(array, device=self._accelerator.device) for array in example]

    def _agreed(self, value: int) -> int:
        """The main process's."""
        return int(self._accelerator.gather(torch.tensor([value], device=self._accelerator.device).long())[0])

    def _validate(self, curves: SummaryWriter, step: int, steps: int) -> Mapping[str, float]:
        figures, images = self._task.validate(str(self._accelerator.device))
        for name, value in figures.items():
            curves.add_scalar(f"validation/{name}", value, step)
        for name, image in images.items():
            curves.add_image(name, image, step, dataformats="HWC")
        log.info("Step %d of %d: %s", step, steps, ", ".join(f"{k} {v:.1f}" for k, v in figures.items()))
        return figures
