"""The training loop, and the folder of a model while it is trained."""
