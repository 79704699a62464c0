"""The run folder: its config, checkpoint, logs and report."""
