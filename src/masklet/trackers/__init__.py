"""The trackers, which turn a window of frames into tracklets."""
