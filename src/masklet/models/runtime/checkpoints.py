"""Pretrained weights: where they come from, and where their compiled graphs are kept."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from masklet.errors import MaskletError, first_line
from masklet.models.runtime import cache, hub
from masklet.utils.files import short_digest
from masklet.utils.parsing import error_context, parse_json
from masklet.utils.telemetry import import_hub

Value = TypeVar("Value")

_RECIPE = 4  # raise it when a change would make other graphs, or check them otherwise
_FOREIGN_SUFFIXES = (".pt", ".pth", ".onnx", ".ckpt", ".pkl", ".engine", ".torchscript", ".tflite", ".h5")
_OWN_DETECTOR_ADVICE = (
    ". Run the model yourself, and give its saved boxes as `detections`, or in Python give a function that "
    "returns masklet.Detections or supervision.Detections as the detector"
)


@dataclass(frozen=True)
class Checkpoint:
    """A model on the Hugging Face hub or in a folder, and the role that it is to play."""

    name: str
    role: str

    def __post_init__(self) -> None:
        if Path(self.name).suffix.lower() in _FOREIGN_SUFFIXES and not Path(self.name).is_dir():
            advice = _OWN_DETECTOR_ADVICE if self.role == "detector" else ""
            raise self.unusable(f"masklet loads only transformers' checkpoints, and never a pickle{advice}")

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
    def backbone(self) -> str | None:
        """The checkpoint whose backbone it has: its own name, or the base of a fine-tuning that froze it."""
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

    def fetch(self) -> None:
        """Fail now if the weights will be needed and can't be had."""
        if not self.cache.exists():
            _ = self.folder

    def read(self, reader: Callable[[Path], Value]) -> Value:
        """Call a function on its folder. If that fails, raise `MaskletError`."""
        folder = self.folder
        try:
            return reader(folder)
        except Exception as error:  # transformers raises all kinds for a checkpoint of another architecture
            raise self.unusable(first_line(error)) from error

    def unusable(self, cause: str) -> MaskletError:
        """Return the error for a checkpoint that cannot play its role."""
        return MaskletError(f"cannot use {self.name} as the {self.role}: {cause}")

    @cached_property
    def folder(self) -> Path:
        """The folder of its files, which are downloaded if need be."""
        import_hub()  # for a folder too, since transformers is about to import it
        folder = hub.download(self.name, self.commit, self.role) if self.commit else Path(self.name)
        if not any(folder.glob("*.safetensors")):
            raise MaskletError(f"the {self.role} {self.name} has no safetensors weights")
        return folder
