"""Read the field's file formats into `Tracks`, and write them from it. Each format has a module."""

from masklet.formats.exporting import export
from masklet.formats.loading import load, load_all

__all__ = ["export", "load", "load_all"]
