"""The training loop, its recipes, and the run folder."""
