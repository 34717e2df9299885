"""Tracking whatever moves in front of a fixed camera, with no detector and no prompt."""

from masklet.trackers.motion.foreground import Foreground
from masklet.trackers.motion.tracker import MotionTracker

__all__ = ["Foreground", "MotionTracker"]
