"""Draw tracks over their video."""

from masklet.rendering.overlay import colour_of, draw
from masklet.rendering.renderer import render, write_like, write_styled

__all__ = ["colour_of", "draw", "render", "write_like", "write_styled"]
