"""A model's folder during training: what may be resumed, kept or replaced, and how the model is saved."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from masklet.errors import MaskletError, first_line
from masklet.trackers.hevis.config import CONFIG, WEIGHTS
from masklet.utils.files import atomic_write
from masklet.utils.outputs import OutputGuard
from masklet.utils.parsing import error_context, parse_json

TENSORBOARD_SUFFIX = ".masklet"
"""The suffix of masklet's TensorBoard files, in a folder that other programs may log to as well."""
_MODEL_FILES = CONFIG, WEIGHTS, "preprocessor_config.json", "head.safetensors"


class Workspace:
    """The output folder of a training job.

    A request is a dictionary of all the settings that determine the model. The same request resumes, and
    another needs `overwrite`. The plan is a file with the request and the steps of the unfinished training.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.logs = folder / "logs"
        self._scratch = folder / ".training"
        self.frames = self._scratch / "frames"
        self.snapshot = self._scratch / "snapshot.safetensors"
        self._plan = self._scratch / "plan.json"

    def check_replaceable(self, checkpoints: Iterable[Path]) -> None:
        """Raise `MaskletError` if a new model would replace one of these checkpoints, or a user's file."""
        has_config = (self.folder / CONFIG).exists()
        own = "request" in self.history() if has_config else self._plan.exists()
        guard = OutputGuard(
            "train", (each / name for each in checkpoints for name in _MODEL_FILES), overwrite=True
        )
        for name in _MODEL_FILES:
            guard.check_replaceable(self.folder / name, own)
        if any(self._scratch.glob("[!.]*")):
            guard.check_replaceable(self._scratch, own=self._plan.exists())

    def is_finished(self, request: Mapping[str, Any]) -> bool:
        """Return whether the folder holds the finished model of this request.

        Raise `MaskletError` if it holds the model or a snapshot of another. Only the keys that `request` has
        are compared, so a partial request can be checked early.
        """
        if self._plan.exists() and self.snapshot.exists():
            self._check_same_request(self._read_plan()["request"], request, "unfinished training")
        elif request.items() <= self._read_plan().get("request", {}).items():
            return False
        elif (self.folder / CONFIG).exists():
            self._check_same_request(self.history().get("request", {}), request, "a model")
            return True
        return False

    def begin(self, request: Mapping[str, Any]) -> None:
        """Delete the unfinished training of any other request. An existing model stays until `finish`."""
        if self._read_plan().get("request") != request:
            if self._scratch.exists():
                self._remove_scratch()
            for events in self.logs.glob(f"events.out.tfevents.*{TENSORBOARD_SUFFIX}"):
                events.unlink()
            self.write_plan(request, None)

    @property
    def steps(self) -> int | None:
        """The planned number of steps, or None if that is not decided yet."""
        return self._read_plan().get("steps")

    def write_plan(self, request: Mapping[str, Any], steps: int | None) -> None:
        with atomic_write(self._plan) as scratch:
            scratch.write_text(json.dumps({"request": request, "steps": steps}), encoding="ascii")

    def history(self) -> dict[str, Any]:
        """Return the `training` entry of the model's config, which is empty if masklet didn't train it."""
        with error_context(self.folder / CONFIG):
            return parse_json((self.folder / CONFIG).read_bytes()).get("training", {})

    def finish(self, write: Callable[[Path], None]) -> None:
        """Move the files that `write` makes into the folder, and delete the training state.

        The folder has no config while its weights change, so a mixture never passes for a model.
        """
        try:
            staging = Path(tempfile.mkdtemp(dir=self._scratch))
            write(staging)
        except SafetensorError as error:  # safetensors raises this for a full disk
            raise MaskletError(f"cannot write {self.folder}: {first_line(error)}") from error
        (self.folder / CONFIG).unlink(missing_ok=True)
        for file in sorted(staging.iterdir(), key=lambda file: file.name == CONFIG):
            file.replace(self.folder / file.name)
        self._remove_scratch()

    def _remove_scratch(self) -> None:
        """Delete the training state. The plan goes last, since it marks the folder as masklet's."""
        self.snapshot.unlink(missing_ok=True)
        for path in self._scratch.glob("*/"):
            shutil.rmtree(path)
        shutil.rmtree(self._scratch)

    def _read_plan(self) -> dict[str, Any]:
        return json.loads(self._plan.read_bytes()) if self._plan.exists() else {}

    def _check_same_request(self, earlier: Mapping[str, Any], request: Mapping[str, Any], what: str) -> None:
        if changed := [name for name, value in request.items() if earlier.get(name) != value]:
            raise MaskletError(
                f"{self.folder} holds {what} with other settings ({', '.join(changed)}); "
                "give `overwrite=True` to replace it"
            )
