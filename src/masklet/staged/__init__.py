"""The staged method of Luiten, Torr and Leibe (2019): detect, segment, and link by flow into tracklets.

Its classifier and its merging by appearance serve every method, so they are in `pipeline` and `linking`.
"""

from masklet.staged.method import Staged
from masklet.staged.prompted import Prompted
from masklet.staged.sweeping import Sweep

__all__ = ["Prompted", "Staged", "Sweep"]
