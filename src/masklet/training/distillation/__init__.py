"""Distillation: a teacher labels a user's footage, and a small HEVis learns from those pseudo-labels."""
