"""The folder of compiled graphs, and keeping it within bounds."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import platformdirs

GRAPH = "graph.xml"
"""Each graph has a folder with this file in it, inside a folder for its checkpoint."""
MAX_BYTES = 4 * 10**9


def root() -> Path:
    """`$MASKLET_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("MASKLET_CACHE") or platformdirs.user_cache_dir("masklet"))


def use(folder: Path) -> None:
    """Mark a graph's folder as just used, and delete the longest unused others beyond `MAX_BYTES`."""
    with suppress(OSError):  # the cache may be read-only, or another run may be tidying it
        os.utime(folder)
        others = {graph.parent for graph in root().glob(f"*-{'[0-9a-f]' * 16}/*/{GRAPH}")} - {folder}
        total = 0
        for graph in [folder, *sorted(others, key=lambda other: -other.stat().st_mtime)]:
            total += sum(file.stat().st_size for file in graph.iterdir())
            if total > MAX_BYTES and graph != folder:
                (graph / GRAPH).unlink()  # first, so that half a graph never passes for one
                shutil.rmtree(graph)
