"""The staged method of Luiten, Torr and Leibe (2019): detect, segment, and link by flow into tracklets.

Its classifier and its merging by appearance serve every method, so they are in `pipeline` and `linking`.
"""

from masklet.trackers.staged.box_tracker import BoxTracker
from masklet.trackers.staged.tracker import StagedTracker

__all__ = ["BoxTracker", "StagedTracker"]
