"""A classifier's answer for one image."""

from typing import Any, NamedTuple, Self

import numpy as np


class _Fields(NamedTuple):
    path: str | None
    label: str
    score: float


class Prediction(_Fields):
    """A named tuple of `path`, `label` and `score`, with two more attributes.

    Attributes:
        path: `None` for an image that was not given as a file.
        label: the likeliest class.
        score: the probability of `label`.
        probabilities: of every class, by its name.
        embedding: if it was asked for, the class capsules `[classes, dim]` or a CNN's last features `[features]`.
    """

    embedding: np.ndarray | None = None
    _classes: tuple[str, ...] = ()
    _probabilities: np.ndarray = np.empty(0)  # a dict would take ten times the memory

    @classmethod
    def from_probabilities(
        cls, path: str | None, probabilities: np.ndarray, classes: tuple[str, ...], embedding: np.ndarray | None = None
    ) -> Self:
        """`probabilities` is `[classes]`."""
        prediction = cls(path, classes[probabilities.argmax()], float(probabilities.max()))
        prediction.embedding, prediction._classes, prediction._probabilities = embedding, classes, probabilities
        return prediction

    @property
    def probabilities(self) -> dict[str, float]:
        return dict(zip(self._classes, self._probabilities.tolist(), strict=True))

    def _replace(self, /, **changes: Any) -> Self:
        changed = super()._replace(**changes)
        vars(changed).update(vars(self))
        return changed

    __replace__ = _replace
