"""Boxes around objects, each with a label."""

from capsnets.tasks.detection.task import Detection

__all__ = ["Detection"]
