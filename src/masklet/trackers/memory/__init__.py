"""The memory tracker: the detector says what exists, and the segmenter's video memory says where it is."""

from masklet.trackers.memory.prompted import PromptedTracker
from masklet.trackers.memory.tracker import MemoryTracker

__all__ = ["MemoryTracker", "PromptedTracker"]
