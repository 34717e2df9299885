"""Driving a method over videos: windows, summaries, links and the store; streams, collections, redaction."""

from masklet.pipeline.collecting import Outcome, run_all
from masklet.pipeline.redacting import redact
from masklet.pipeline.running import Pipeline, run, stream
from masklet.pipeline.streaming import Stream

__all__ = ["Outcome", "Pipeline", "Stream", "redact", "run", "run_all", "stream"]
