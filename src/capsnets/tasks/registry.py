"""Tasks by name."""

from capsnets.ops.checks import check_choice
from capsnets.tasks.base import Task

_TASKS: dict[str, Task] = {}
_REQUIRED = ("name", "reader", "model_task", "metrics", "losses")


def register_task[TaskClass: type[Task]](task_class: TaskClass) -> TaskClass:
    """A decorator that adds a subclass of `Task` to the registry, under its `name`."""
    if missing := [name for name in _REQUIRED if not hasattr(task_class, name)]:
        raise TypeError(f"The task {task_class.__name__} must set {' and '.join(missing)}.")
    if len(task_class.metrics) < 2:
        raise TypeError(f"The task {task_class.__name__} must have two or more metrics.")
    if task_class.name in _TASKS:
        raise ValueError(f"A task named {task_class.name} is registered already. Give this one another name.")
    _TASKS[task_class.name] = task_class()
    return task_class


def list_tasks() -> list[str]:
    return sorted(_TASKS)


def get_task(name: str | None) -> Task:
    check_choice("capsnets", "task", name, list_tasks())
    return _TASKS[str(name)]
