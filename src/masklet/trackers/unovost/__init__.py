"""The tracker of the 2019 winner (Luiten, Torr and Leibe), which is UnOVOST's, as its paper has it.

The paper's classifier and its Forest Path Cutting serve every tracker, so they are in `linking`.
"""

from masklet.trackers.unovost.tracker import UnovostTracker

__all__ = ["UnovostTracker"]
