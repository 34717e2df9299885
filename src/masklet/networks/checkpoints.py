"""Pretrained weights: where they come from, and where what we derive from them is kept."""

import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

from masklet.errors import MaskletError, first_line
from masklet.files import short_digest
from masklet.formats.reading import at, parse_json
from masklet.networks import cache
from masklet.networks.telemetry import quiet_hub

log = logging.getLogger(__name__)

_RECIPE = 1  # raise it when `sources` or `quantise` would make other graphs than they did
_FILES = ("*.json", "*.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    """A model on the Hugging Face hub or in a folder, and the role that it is to play."""

    name: str
    role: str
    sources: str = "masklet.networks.sources"
    """The module whose classes make PyTorch modules of its folder."""

    @cached_property
    def identity(self) -> str:
        """Changes when a folder's files do. A hub name stands for the weights first downloaded."""
        folder = Path(self.name)
        if not folder.is_dir():
            return self.name
        files = sorted(file for pattern in _FILES for file in folder.glob(pattern))
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return f"{folder.resolve()}@{short_digest(*stamps)}"

    @cached_property
    def body(self) -> str | None:
        """Its name, or for a fine-tuned one that of the checkpoint whose backbone it has unchanged."""
        config = Path(self.name, "config.json")
        with at(config):
            history = parse_json(config.read_bytes()).get("training", {}) if config.is_file() else {}
            return history.get("body", self.name)

    @cached_property
    def cache(self) -> Path:
        """Holds this checkpoint's graphs, as today's code and today's OpenVINO make them."""
        return cache.root() / f"{self.role}-{short_digest(self.identity, _RECIPE, version('openvino'))}"

    @cached_property
    def card(self) -> dict[str, Any]:
        """Labels and input size, kept beside the graphs so that reading them needs no PyTorch."""
        path = self.cache / "card.json"
        if not path.exists():
            self.derive(path)
        return json.loads(path.read_bytes())

    def fetch(self) -> None:
        """Fail now if the weights will be needed and can't be had."""
        if not self.cache.exists():
            _ = self.folder

    def derive(self, path: Path, **graph: Any) -> None:
        """Have `compiling` write the card, or else the graph that these arguments describe."""
        command = [sys.executable, "-Pm", "masklet.networks.compiling", self.folder, path, json.dumps(graph)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        done = subprocess.run(list(map(str, command)), env=environment, capture_output=True)
        if done.returncode:
            lines = done.stderr.decode(errors="replace").splitlines()
            raise self.unusable(lines[-1] if done.returncode == 1 else "its compilation was killed")

    def module(self, source: str) -> Any:
        """The class of that name among its sources, with its weights, in this process."""
        folder = self.folder
        try:
            return getattr(import_module(self.sources), source)(folder).eval()
        except Exception as error:
            raise self.unusable(first_line(error)) from error

    def unusable(self, cause: str) -> MaskletError:
        return MaskletError(f"cannot use {self.name} as the {self.role}: {cause}")

    @cached_property
    def folder(self) -> Path:
        """Its files, downloaded if need be."""
        hub = quiet_hub()  # for a folder too, since transformers is about to import it
        folder = Path(self.name) if Path(self.name).is_dir() else self._download(hub)
        if not any(folder.glob("*.safetensors")):
            raise MaskletError(f"the {self.role} {self.name} has no safetensors weights")
        return folder

    def _download(self, hub: ModuleType) -> Path:
        try:
            if isinstance(config := hub.try_to_load_from_cache(self.name, "config.json"), str):
                revision = Path(config).parent.name  # so that a later graph has the weights of the first
            else:
                hub.model_info(self.name, timeout=30)  # fails at once, where a download retries aloud
                log.info("Downloading the %s %s (once)", self.role, self.name)
                revision = None
            with hub.utils.disable_progress_bars():  # they would tear our own
                return Path(hub.snapshot_download(self.name, revision=revision, allow_patterns=list(_FILES)))
        except Exception as error:  # the client raises its HTTP library's errors as well as its own
            cause = first_line(error)
            raise MaskletError(
                f"cannot download the {self.role} {self.name}, nor is it a folder: {cause}"
            ) from error
