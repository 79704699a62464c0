"""A package for each task, which owns its loss, metrics, results, drawing, report and printing."""

from capsnets.tasks.base import ChoiceInputs, ImageInfo, LossContext, ModelChoice, PostprocessOptions, Task
from capsnets.tasks.registry import get_task, list_tasks, register_task

# isort: split
# Last, so that a task's file can import the names above from here.
from capsnets.tasks import classification as classification
from capsnets.tasks import detection as detection
from capsnets.tasks import multilabel as multilabel
from capsnets.tasks import segmentation as segmentation

__all__ = [
    "ChoiceInputs",
    "ImageInfo",
    "LossContext",
    "ModelChoice",
    "PostprocessOptions",
    "Task",
    "get_task",
    "list_tasks",
    "register_task",
]
