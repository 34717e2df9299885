"""Resolving a model's name on the Hugging Face hub to one commit, and downloading that commit."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from masklet.errors import MaskletError, first_line
from masklet.models.runtime import cache
from masklet.utils.files import short_digest
from masklet.utils.telemetry import import_hub

log = logging.getLogger(__name__)

FILES = ("*.json", "*.safetensors")
"""The patterns of a checkpoint's files."""

PINNED = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
"""The commits of the default models."""

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_TIMEOUT_SECONDS = 30


def resolve_commit(name: str, role: str) -> str:
    """Return the commit that a name stands for: the pinned one, or else the one first used with this cache.

    A name that looks like a path is refused, and is never sent to the hub.
    """
    if name in PINNED:
        return PINNED[name]
    record = cache.root() / "commits" / f"{short_digest(name)}.json"
    if entry := cache.read(record):
        return entry.metadata["commit"]
    if not _HUB_NAME.fullmatch(name) or Path(name).parent.exists():
        raise MaskletError(
            f"the {role} {name} is not a folder, and is taken for a path, not a name on the hub"
        )
    with _client(name, role) as client:
        if isinstance(config := client.try_to_load_from_cache(name, "config.json"), str):
            commit = Path(config).parent.name
        else:
            commit = client.model_info(name, timeout=_TIMEOUT_SECONDS).sha
    cache.write(record, {"name": name, "commit": commit})
    return commit


def download(name: str, commit: str, role: str) -> Path:
    """Return the folder with a commit's files, after downloading those that are missing."""
    with _client(name, role) as client:
        if not isinstance(client.try_to_load_from_cache(name, "config.json", revision=commit), str):
            client.model_info(name, timeout=_TIMEOUT_SECONDS)  # fails at once, where a download retries aloud
            log.info("Downloading the %s %s (once)", role, name)
        with client.utils.disable_progress_bars():  # they would tear our own
            return Path(client.snapshot_download(name, revision=commit, allow_patterns=list(FILES)))


@contextmanager
def _client(name: str, role: str) -> Iterator[ModuleType]:
    """Yield the hub's client, and turn its errors into one line."""
    client = import_hub()
    try:
        yield client
    except client.errors.GatedRepoError as error:
        reason = " ".join((error.server_message or "").split())
        advice = "accept its terms on the hub, then run hf auth login"
        raise MaskletError(f"the {role} {name} is gated: {advice}. {reason}".strip()) from error
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        cause = first_line(error)
        raise MaskletError(f"cannot download the {role} {name}, nor is it a folder: {cause}") from error
