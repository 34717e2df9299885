"""Link tracklets into tracks by motion gating and re-identification.

Linking reads only each tracklet's fixed-size features: no mask is read or rewritten.
"""

from masklet.linking.features import TrackletFeatures
from masklet.linking.identity_cap import Presence, cap_identities
from masklet.linking.merging import Chain, Linker, link
from masklet.linking.unovost import link_by_appearance

__all__ = ["Chain", "Linker", "Presence", "TrackletFeatures", "cap_identities", "link", "link_by_appearance"]
