"""Drawing tracks over their footage."""

from masklet.drawing.overlay import colour_of, draw
from masklet.drawing.writing import render, write_like, write_styled

__all__ = ["colour_of", "draw", "render", "write_like", "write_styled"]
