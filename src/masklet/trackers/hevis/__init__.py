"""HEVis (Qin, Lu, Nie, Zhen and Yin, 2021): one network that segments and tracks a clip in one pass.

Equations are numbered as in that paper, and `docs/hevis.md` says where the code departs from them.
`encoder`, `decoder`, `network`, `flows` and `losses` need PyTorch. Running a trained model on a CPU does not.
"""

from masklet.trackers.hevis.config import Architecture, Backbone, Config
from masklet.trackers.hevis.tracker import HevisTracker

__all__ = ["Architecture", "Backbone", "Config", "HevisTracker"]
