"""Driving a method over videos: windows, summaries, links and the store; streams, collections, redaction."""

from masklet.pipeline.collecting import Outcome, run_all
from masklet.pipeline.editing import Editor, edit
from masklet.pipeline.redacting import redact
from masklet.pipeline.running import Pipeline, run, stream
from masklet.pipeline.streaming import Stream

__all__ = ["Editor", "Outcome", "Pipeline", "Stream", "edit", "redact", "run", "run_all", "stream"]
