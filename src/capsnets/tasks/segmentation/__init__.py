"""One label per pixel."""

from capsnets.tasks.segmentation.task import Segmentation

__all__ = ["Segmentation"]
