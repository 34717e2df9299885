"""A model's folder while it is trained: what may be resumed, kept or replaced, and finishing it."""

import json
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from masklet.errors import MaskletError
from masklet.files import replacing
from masklet.formats.reading import at, parse_json
from masklet.hevis.config import CONFIG, WEIGHTS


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

    def history(self) -> dict[str, Any]:
        """What the model's config says of its training. One that masklet didn't train has nothing."""
        with at(self.folder / CONFIG):
            return parse_json((self.folder / CONFIG).read_bytes()).get("training", {})

    def finish(self, write: Callable[[Path], None]) -> None:
        """The folder has no config while its weights change, so a mixture never passes for a model."""
        write(new := Path(tempfile.mkdtemp(dir=self._scratch)))
        (self.folder / CONFIG).unlink(missing_ok=True)
        for file in sorted(new.iterdir(), key=lambda file: file.name == CONFIG):
            file.replace(self.folder / file.name)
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
