"""Joining the two methods: one labels a user's footage, and the other learns from that."""

from masklet.training.distilling.running import Distilled, distill

__all__ = ["Distilled", "distill"]
