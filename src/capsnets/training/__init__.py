"""Training and evaluating: the setup, the loop and the run folder."""
