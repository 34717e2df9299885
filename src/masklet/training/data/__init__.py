"""Annotated footage to train on: reading it, caching its frames and augmenting them."""
