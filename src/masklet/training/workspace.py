"""A model's folder while it is trained: what may be resumed, kept or replaced, and finishing it."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from masklet.errors import MaskletError
from masklet.files import replacing
from masklet.hevis.config import CONFIG, WEIGHTS, Config
from masklet.training.snapshots import write_tensors


class Workspace:
    """`request` is all that the user asked for. The same request resumes; another needs `overwrite`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.logs = folder / "logs"
        self._scratch = folder / ".training"
        self.frames = self._scratch / "frames"
        self.snapshot = self._scratch / "snapshot.safetensors"
        self._plan = self._scratch / "plan.json"

    def finished(self, request: Mapping[str, Any]) -> bool:
        """Whether this request has made its model already. Any other model, or other training, is refused."""
        if self._plan.exists() and self.snapshot.exists():
            self._compare(self._planned()["request"], request, "unfinished training")
        elif self._planned().get("request") == request:
            return False
        elif (self.folder / CONFIG).exists():
            self._compare(Config.read(self.folder).training["request"], request, "a model")
            return True
        elif (self.folder / WEIGHTS).exists():
            raise MaskletError(f"{self.folder / WEIGHTS} exists already; give --overwrite to replace it")
        return False

    def begin(self, request: Mapping[str, Any]) -> None:
        """Clear away any other request's training. A model that is there stays whole until `finish`."""
        if self._planned().get("request") != request:
            if self._scratch.exists():
                shutil.rmtree(self._scratch)
            for curves in self.logs.glob("events.out.tfevents.*"):
                curves.unlink()
            self.plan(request, None)

    @property
    def steps(self) -> int | None:
        return self._planned().get("steps")

    def plan(self, request: Mapping[str, Any], steps: int | None) -> None:
        with replacing(self._plan) as scratch:
            scratch.write_text(json.dumps({"request": request, "steps": steps}), encoding="ascii")

    def finish(self, config: Config, weights: dict[str, Tensor]) -> None:
        """The folder has no config while its weights change, so a mixture never passes for a model."""
        write_tensors(new := self._scratch / WEIGHTS, weights)
        (self.folder / CONFIG).unlink(missing_ok=True)
        new.replace(self.folder / WEIGHTS)
        config.write(self.folder)
        self._plan.unlink()
        shutil.rmtree(self._scratch)

    def _planned(self) -> dict[str, Any]:
        return json.loads(self._plan.read_bytes()) if self._plan.exists() else {}

    def _compare(self, earlier: Mapping[str, Any], request: Mapping[str, Any], what: str) -> None:
        if changed := [name for name, value in request.items() if earlier.get(name) != value]:
            raise MaskletError(
                f"{self.folder} holds {what} with other settings ({', '.join(changed)}); "
                "give --overwrite to replace it"
            )
