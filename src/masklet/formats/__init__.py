"""Reading and writing the field's file formats, each into and out of `Tracks`. One module a format."""

from masklet.formats.exporting import export
from masklet.formats.loading import load, load_all

__all__ = ["export", "load", "load_all"]
