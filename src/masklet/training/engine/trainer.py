"""The training loop: gradient accumulation, mixed precision, many processes, validation and resuming."""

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
from masklet.training.engine.workspace import TENSORBOARD_SUFFIX
from masklet.utils.telemetry import import_hub

log = logging.getLogger(__name__)

SNAPSHOT_SECONDS = 60.0
_MIN_VALIDATION_INTERVAL_STEPS = 50
_MAX_VALIDATION_INTERVAL_STEPS = 1000
_TIMING_SECONDS = 8
_LOSS_TOLERANCE = 0.1  # how far a loss may stray from its value in f32, as a share of the total loss
_STEPPING_SHARE = 0.93  # the share of a run that is not validation or snapshots


class Task(Protocol):
    """What the trainer needs to train a network. `done` is always the share of the steps that are done."""

    module: nn.Module
    """Maps an example's tensors and `done` to two dictionaries: losses to sum, and metrics to log."""
    examples: Any
    """An endless dataset, which gives the same arrays whenever it is given the same index.

    It is pickled for each data worker, so it must not hold the module.
    """
    batch: int
    """The number of examples in a step."""
    seed: int
    num_validations: int
    """How often a run of ordinary length is validated."""

    def optimiser(self) -> Optimizer: ...

    def rate(self, done: float) -> float:
        """Return the factor on the learning rates."""

    def validate(self, device: str) -> tuple[Mapping[str, float], Mapping[str, RgbImage]]:
        """Return the validation metrics, and sample images for TensorBoard."""


def warm_up_and_decay(done: float, warm_up: float) -> float:
    """Return a learning rate factor that warms up, holds, and falls to 0 over the last two thirds."""
    return min(0.1 + done / warm_up, 1, 1.5 * (1 - done))


def start_processes(device: str) -> Any:
    """Return an `Accelerator`, which joins the process group if a launcher started this process."""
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
    """Trains a task's module.

    Each process takes its share of a batch, one example at a time. Only the main process writes.
    """

    def __init__(self, task: Task, accelerator: Any) -> None:
        self._task = task
        self._accelerator = accelerator
        self._accumulation_steps = math.ceil(task.batch / accelerator.num_processes)
        torch.manual_seed(task.seed)
        with torch.no_grad():  # some layers are initialised from the first example
            task.module.to(accelerator.device)(*self._on_device(task.examples[0]), done=1.0)
        self._check_precision()
        self._plain_optimiser = task.optimiser()
        self._base_rates = [group["lr"] for group in self._plain_optimiser.param_groups]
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
        """Return the number of steps that fit into `seconds`.

        It times a few examples at a learning rate of 0, which leaves the weights as they are.
        """
        examples = self._examples(0)
        times: list[float] = []
        allowed = min(_TIMING_SECONDS, seconds / 10)
        while len(times) < 3 or (len(times) < 20 and self._broadcast(sum(times) < allowed)):
            start = time.perf_counter()
            self._step(examples, 1, done=1.0, rate=0.0)
            times.append(time.perf_counter() - start)
        self._plain_optimiser.state.clear()
        step_seconds = self._accumulation_steps * mean(times[2:])  # the first two warm up
        return max(self._broadcast(int(_STEPPING_SHARE * seconds / step_seconds)), 1)

    def run(
        self, steps: int, snapshot: Path, logs: Path, advance: Callable[[int], None]
    ) -> Mapping[str, float]:
        """Train, resuming from any snapshot. The main process returns the last validation's metrics."""
        scaler = self._accelerator.scaler
        steps_done = self._resume(snapshot, steps)
        interval = math.ceil(steps / self._task.num_validations)
        interval = min(max(interval, _MIN_VALIDATION_INTERVAL_STEPS), _MAX_VALIDATION_INTERVAL_STEPS)
        examples = self._examples(steps_done)
        saved_at = time.monotonic()
        with (
            SummaryWriter(logs, purge_step=steps_done + 1, flush_secs=10, filename_suffix=TENSORBOARD_SUFFIX)
            if self._accelerator.is_main_process
            else nullcontext() as writer
        ):
            for step in range(steps_done + 1, steps + 1):
                done = (step - 1) / steps
                rate = self._task.rate(done)
                metrics = self._step(examples, self._accumulation_steps, done, rate)
                if not math.isfinite(metrics["loss/total"]) and not scaler:
                    raise MaskletError(f"training diverged at step {step}; another `seed` may not")
                if not writer:
                    continue
                for name, value in (metrics | {"rate": rate * self._base_rates[0]}).items():
                    writer.add_scalar(name, value, step)
                if time.monotonic() - saved_at > SNAPSHOT_SECONDS:
                    metadata = {"step": step, "scaler": scaler.state_dict() if scaler else None}
                    snapshots.save(snapshot, self._task.module, self._plain_optimiser, **metadata)
                    saved_at = time.monotonic()
                if step % interval == 0 and step < steps:
                    self._validate(writer, step, steps)
                advance(step)
            return self._validate(writer, steps, steps) if writer else {}

    def _resume(self, snapshot: Path, steps: int) -> int:
        """Restore the snapshot if there is a usable one, and return the number of steps already done."""
        if not snapshot.exists():
            return 0
        is_main = self._accelerator.is_main_process
        metadata = snapshots.restore(snapshot, self._task.module, self._plain_optimiser)
        if metadata is None:
            if is_main:
                log.warning("Another version of masklet began this training, so it starts again")
            return 0
        if self._accelerator.scaler and metadata["scaler"]:
            self._accelerator.scaler.load_state_dict(metadata["scaler"])
        if is_main:
            log.info("Going on from step %d of %d", metadata["step"], steps)
        return metadata["step"]

    def _step(
        self, examples: Iterator[tuple[int, Any]], accumulation_steps: int, done: float, rate: float
    ) -> dict[str, float]:
        """Take one optimiser step, and return the mean losses and metrics of its examples."""
        for group, base_rate in zip(self._optimiser.param_groups, self._base_rates, strict=True):
            group["lr"] = rate * base_rate
        means: Counter[str] = Counter()
        for remaining in reversed(range(accumulation_steps)):
            index, example = next(examples)
            torch.manual_seed(self._task.seed * 2**32 + index)
            with self._accelerator.no_sync(self._module) if remaining else nullcontext():
                losses, metrics = self._module(*self._on_device(example), done=done)
                total = sum(losses.values())
                self._accelerator.backward(total / accumulation_steps)
            metrics = metrics | {f"loss/{name}": loss for name, loss in (losses | {"total": total}).items()}
            means.update({name: value.item() / accumulation_steps for name, value in metrics.items()})
        self._optimiser.step()
        self._optimiser.zero_grad()
        return dict(means)

    def _examples(self, step: int) -> Iterator[tuple[int, Any]]:
        """Return this process's examples with their indices, from the given step on."""
        processes = self._accelerator.num_processes
        first = step * self._accumulation_steps * processes + self._accelerator.process_index
        workers = 0
        if self._accelerator.device.type != "cpu":  # a GPU needs workers to keep up; a CPU has none to spare
            workers = min(os.cpu_count() or 1, self._accumulation_steps, 8)
        loader = DataLoader(self._task.examples, None, sampler=count(first, processes), num_workers=workers)
        return zip(count(first, processes), loader)

    def _on_device(self, example: Any) -> list[Tensor]:
        return [torch.as_tensor(array, device=self._accelerator.device) for array in example]

    def _broadcast(self, value: int) -> int:
        """Return the main process's value in every process."""
        return int(self._accelerator.gather(torch.tensor([value], device=self._accelerator.device).long())[0])

    def _validate(self, writer: SummaryWriter, step: int, steps: int) -> Mapping[str, float]:
        metrics, images = self._task.validate(str(self._accelerator.device))
        for name, value in metrics.items():
            writer.add_scalar(f"validation/{name}", value, step)
        for name, image in images.items():
            writer.add_image(name, image, step, dataformats="HWC")
        log.info("Step %d of %d: %s", step, steps, ", ".join(f"{k} {v:.1f}" for k, v in metrics.items()))
        return metrics
