"""Training HEVis."""
