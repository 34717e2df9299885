"""Compute the field's metrics on `Tracks`, one video at a time. `docs/scoring.md` gives the rules."""

from masklet.evaluation.report import METRICS, Report, score

__all__ = ["METRICS", "Report", "score"]
