"""Dividing samples into splits, and knowing which of them a model has seen."""
