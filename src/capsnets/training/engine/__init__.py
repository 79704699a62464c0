"""The steps and the epochs."""
