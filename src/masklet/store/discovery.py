"""Finding the stores in an output folder."""

from pathlib import Path

from masklet.utils.listing import subfolders
from masklet.utils.outputs import STORE_NAME


def find_stores(path: Path) -> dict[str, Path]:
    """Return stores by their video's name. `path` is a store, a result's folder, or a folder of results."""
    if not path.is_dir():
        return {path.resolve().parent.name: path} if path.suffix == ".sqlite" and path.exists() else {}
    folders = [path] if (path / STORE_NAME).exists() else subfolders(path)
    return {f.resolve().name: f / STORE_NAME for f in folders if (f / STORE_NAME).exists()}
