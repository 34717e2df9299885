"""Listing a folder as a file manager does."""

import re
from pathlib import Path
from typing import Any


def natural_sort_key(name: str) -> tuple[list[Any], str]:
    """A sorting key under which frame_2 comes before frame_10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def visible_entries(folder: Path) -> list[Path]:
    """What a folder holds, less hidden files, in natural order."""
    return sorted(
        (path for path in folder.iterdir() if path.name[0] != "."),
        key=lambda path: natural_sort_key(path.name),
    )


def subfolders(path: Path) -> list[Path]:
    return [child for child in visible_entries(path) if child.is_dir()]
