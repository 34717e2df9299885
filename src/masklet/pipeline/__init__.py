"""Driving a method over a video: windows in, a stored and linked result out."""

from masklet.pipeline.running import Pipeline, run

__all__ = ["Pipeline", "run"]
