"""`masklet view`: a page on this machine to look at tracks and correct them."""

from masklet.viewer.server import view

__all__ = ["view"]
