"""Running a network: checkpoints, backends, export, quantization, the graph cache and devices."""
