"""What is particular to each task: its loss, its metrics, and how its outputs are read."""

from typing import Any

from capsnets.models import model_info
from capsnets.tasks.base import Task
from capsnets.tasks.classification.task import Classification
from capsnets.tasks.detection.task import Detection
from capsnets.tasks.segmentation.task import Segmentation

__all__ = ["Task", "task_of", "task_with"]

_TASKS = {task.name: task for task in (Classification(), Segmentation(), Detection())}


def task_of(model_name: str) -> Task:
    return _TASKS[model_info(model_name).task]


def task_with(metrics: dict[str, Any]) -> Task:
    """The task that has these metrics."""
    return next(task for task in _TASKS.values() if task.scores.keys() <= metrics.keys())
