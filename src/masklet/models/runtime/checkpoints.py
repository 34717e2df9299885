"""Pretrained weights: where they come from, and where what we derive from them is kept."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from masklet.errors import MaskletError, first_line
from masklet.models.runtime import cache, export, hub
from masklet.models.runtime.cache import Entry
from masklet.utils.files import short_digest
from masklet.utils.parsing import error_context, parse_json
from masklet.utils.telemetry import quiet_hub

_RECIPE = 2  # raise it when a change would make other graphs, or check them otherwise


@dataclass(frozen=True)
class Checkpoint:
    """A model on the Hugging Face hub or in a folder, and the role that it is to play."""

    name: str
    role: str
    sources: str = "masklet.models.modules.sources"
    """The module whose classes make PyTorch modules of its folder."""

    @cached_property
    def identity(self) -> str:
        """What results record of it: a hub name, or a folder's path with a digest of its files' stamps."""
        folder = Path(self.name)
        if not folder.is_dir():
            return self.name
        files = sorted(file for pattern in hub.FILES for file in folder.glob(pattern))
        timestamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return f"{folder.resolve()}@{short_digest(*timestamps)}"

    @cached_property
    def body(self) -> str | None:
        """Its name, or for a fine-tuned one that of the checkpoint whose backbone it has unchanged."""
        config = Path(self.name, "config.json")
        with error_context(config):
            history = parse_json(config.read_bytes()).get("training", {}) if config.is_file() else {}
            return history.get("body", self.name)

    @cached_property
    def commit(self) -> str | None:
        """The commit that a hub name stands for, or None for a folder."""
        return None if Path(self.name).is_dir() else hub.resolve_commit(self.name, self.role)

    @cached_property
    def cache(self) -> Path:
        """The folder of these weights' graphs, as today's code and today's OpenVINO make them."""
        key = short_digest(self.identity, self.commit, _RECIPE, version("openvino"))
        return cache.root() / f"{self.role}-{key}"

    @cached_property
    def card(self) -> dict[str, Any]:
        """Labels and input size, kept beside the graphs so that reading them needs no PyTorch."""
        path = self.cache / "card.json"
        return (cache.read(path) or self.derive(path)).metadata

    def fetch(self) -> None:
        """Fail now if the weights will be needed and can't be had."""
        if not self.cache.exists():
            _ = self.folder

    def derive(self, path: Path, task: export.GraphTask | None = None) -> Entry:
        """Write a graph to the cache at `path`, or the card if `task` is None, and return the entry."""
        if cause := export.run_process(self.folder, path, task):
            raise self.unusable(cause)
        if not (entry := cache.read(path)):
            raise self.unusable(f"{path} was written but cannot be read back; set MASKLET_CACHE")
        return entry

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
        quiet_hub()  # for a folder too, since transformers is about to import it
        folder = hub.download(self.name, self.commit, self.role) if self.commit else Path(self.name)
        if not any(folder.glob("*.safetensors")):
            raise MaskletError(f"the {self.role} {self.name} has no safetensors weights")
        return folder
