"""Image operations that need no network: optical flow and colour histograms."""
