"""The staged tracker of Luiten, Torr and Leibe (2019): detect, segment, and match by optical flow.

The paper's classifier and its merging by appearance serve every tracker, so they are in `linking`.
"""

from masklet.trackers.staged.tracker import StagedTracker

__all__ = ["StagedTracker"]
