"""Painting over every object of some classes."""
