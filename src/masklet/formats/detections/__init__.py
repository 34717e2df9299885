"""Reading the detections that another program has saved, for the memory tracker to follow."""

from masklet.formats.detections.loading import digest, load_detections

__all__ = ["digest", "load_detections"]
