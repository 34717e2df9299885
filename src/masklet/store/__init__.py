"""`tracks.sqlite`: one video's result. `docs/results.md` describes the tables."""

from masklet.outputs import STORE as FILE_NAME
from masklet.store.database import Store

__all__ = ["FILE_NAME", "Store"]
