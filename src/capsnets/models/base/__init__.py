"""The base classes of the models, one for each task."""
