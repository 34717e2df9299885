"""List a folder as a file manager does."""

import re
from pathlib import Path
from typing import Any


def natural_sort_key(name: str) -> tuple[list[Any], str]:
    """Return a sorting key under which frame_2 comes before frame_10, whatever the case."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def visible_entries(folder: Path) -> list[Path]:
    """Return a folder's files and subfolders in natural order, without the hidden ones."""
    return sorted(
        (path for path in folder.iterdir() if path.name[0] != "."),
        key=lambda path: natural_sort_key(path.name),
    )


def subfolders(path: Path) -> list[Path]:
    """Return a folder's visible subfolders in natural order."""
    return [child for child in visible_entries(path) if child.is_dir()]
