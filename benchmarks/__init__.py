"""Measurements of accuracy, speed and memory. `docs/benchmarks.md` has the commands and the figures."""
