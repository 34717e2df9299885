"""Serve the local web page on which `masklet view` shows tracks and takes corrections."""

from masklet.viewer.server import view

__all__ = ["view"]
