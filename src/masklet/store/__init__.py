"""`tracks.sqlite`: one video's result. `docs/results.md` describes the tables."""

from masklet.store.database import Store

__all__ = ["Store"]
