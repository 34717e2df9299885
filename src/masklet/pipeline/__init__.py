"""Driving a method over videos: windows, summaries, links and the store; streams, collections, redaction."""

from masklet.pipeline.batch import Outcome, run_all
from masklet.pipeline.pipeline import Pipeline, run, stream
from masklet.pipeline.streaming import Stream

__all__ = ["Outcome", "Pipeline", "Stream", "run", "run_all", "stream"]
