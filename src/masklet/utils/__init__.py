"""Plumbing that is not particular to video: files, threads, progress and parsing."""
