"""Drawing tracks over their footage."""

from masklet.render.overlay import colour_of, draw, write_overlay

__all__ = ["colour_of", "draw", "write_overlay"]
