"""Any number of tags per image."""

from capsnets.tasks.multilabel.task import Multilabel

__all__ = ["Multilabel"]
