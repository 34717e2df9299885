"""Joining tracklets into tracks from their summaries alone: no mask is read or rewritten."""

from masklet.linking.confining import Stay, confine
from masklet.linking.merging import Chain, link
from masklet.linking.summary import Summary

__all__ = ["Chain", "Stay", "Summary", "confine", "link"]
