"""One label per image."""

from capsnets.tasks.classification.task import Classification

__all__ = ["Classification"]
