"""What a model has seen, which its weights file carries."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

_NONE = np.empty(0, np.int64)


class TrainingRecord(NamedTuple):
    """The sorted fingerprints of the images that a model has seen, or that were held out from it."""

    trained: np.ndarray = _NONE
    """The training split, and those of the runs that the weights came from."""
    validated: np.ndarray = _NONE
    """The validation split, which chose the epoch."""
    held_out: np.ndarray = _NONE
    """The test split, if it was drawn from the training files."""
    validated_earlier: np.ndarray = _NONE
    """Other images that chose the epochs of the runs that the weights came from."""

    @property
    def seen(self) -> np.ndarray:
        """Every image that had a say in the weights."""
        return np.concatenate([self.trained, self.validated, self.validated_earlier])

    def after_run(self, trained: np.ndarray, validated: np.ndarray, held_out: np.ndarray) -> Self:
        """Return the record after another run, given the fingerprints of that run's splits."""
        earlier = np.setdiff1d(np.concatenate([self.validated, self.validated_earlier]), validated)
        return type(self)(np.union1d(self.trained, trained), np.unique(validated), np.unique(held_out), earlier)

    def to_tensors(self) -> dict[str, Tensor]:
        return {name: torch.tensor(values) for name, values in self._asdict().items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        return cls(**{name: tensor.numpy() for name, tensor in tensors.items()})
