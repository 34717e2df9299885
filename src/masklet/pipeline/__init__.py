"""Running a tracker over videos: one at a time, as a stream, or many on a cluster."""

from masklet.pipeline.batch import Outcome, run_all
from masklet.pipeline.pipeline import Pipeline, run, stream
from masklet.pipeline.streaming import Stream

__all__ = ["Outcome", "Pipeline", "Stream", "run", "run_all", "stream"]
