"""Joining tracklets into tracks from their summaries alone: no mask is read or rewritten."""

from masklet.linking.features import TrackletFeatures
from masklet.linking.identity_cap import Presence, cap_identities
from masklet.linking.merging import Chain, link

__all__ = ["Chain", "Presence", "TrackletFeatures", "cap_identities", "link"]
