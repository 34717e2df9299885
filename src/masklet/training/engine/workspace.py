"""A model's folder while it is trained: what may be resumed, kept or replaced, and finishing it."""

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

CURVES_SUFFIX = ".masklet"
"""Ends the names of our TensorBoard files, in a folder that other programs may log to as well."""
_MODEL_FILES = CONFIG, WEIGHTS, "preprocessor_config.json", "head.safetensors"


class Workspace:
    """`request` is all that the user asked for. The same request resumes; another needs `overwrite`."""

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

    def finished(self, request: Mapping[str, Any]) -> bool:
        """Whether this request has made its model already. Any other model, or other training, is refused.

        A part of a request is held against the same part of theirs.
        """
        if self._plan.exists() and self.snapshot.exists():
            self._compare(self._planned()["request"], request, "unfinished training")
        elif request.items() <= self._planned().get("request", {}).items():
            return False
        elif (self.folder / CONFIG).exists():
            self._compare(self.history().get("request", {}), request, "a model")
            return True
        return False

    def begin(self, request: Mapping[str, Any]) -> None:
        """Clear away any other request's training. A model that is there stays whole until `finish`."""
        if self._planned().get("request") != request:
            if self._scratch.exists():
                self._remove_scratch()
            for curves in self.logs.glob(f"events.out.tfevents.*{CURVES_SUFFIX}"):
                curves.unlink()
            self.plan(request, None)

    @property
    def steps(self) -> int | None:
        return self._planned().get("steps")

    def plan(self, request: Mapping[str, Any], steps: int | None) -> None:
        with atomic_write(self._plan) as scratch:
            scratch.write_text(json.dumps({"request": request, "steps": steps}), encoding="ascii")

    def history(self) -> dict[str, Any]:
        """What the model's config says of its training. One that masklet didn't train has nothing."""
        with error_context(self.folder / CONFIG):
            return parse_json((self.folder / CONFIG).read_bytes()).get("training", {})

    def finish(self, write: Callable[[Path], None]) -> None:
        """The folder has no config while its weights change, so a mixture never passes for a model."""
        try:
            write(new := Path(tempfile.mkdtemp(dir=self._scratch)))
        except SafetensorError as error:  # what that library makes of a full disk
            raise MaskletError(f"cannot write {self.folder}: {first_line(error)}") from error
        (self.folder / CONFIG).unlink(missing_ok=True)
        for file in sorted(new.iterdir(), key=lambda file: file.name == CONFIG):
            file.replace(self.folder / file.name)
        self._remove_scratch()

    def _remove_scratch(self) -> None:
        """Delete the plan last, since it is what marks the folder as ours."""
        self.snapshot.unlink(missing_ok=True)
        for path in self._scratch.glob("*/"):
            shutil.rmtree(path)
        shutil.rmtree(self._scratch)

    def _planned(self) -> dict[str, Any]:
        return json.loads(self._plan.read_bytes()) if self._plan.exists() else {}

    def _compare(self, earlier: Mapping[str, Any], request: Mapping[str, Any], what: str) -> None:
        if changed := [name for name, value in request.items() if earlier.get(name) != value]:
            raise MaskletError(
                f"{self.folder} holds {what} with other settings ({', '.join(changed)}); "
                "give `overwrite=True` to replace it"
            )
