"""The state that an interrupted run goes on from."""

import io
import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from capsnets.utils.files import check_format_version, write_atomically

CHECKPOINT_FILE = "resume.pt"
FORMAT_VERSION = 2


class EpochRecord(NamedTuple):
    epoch: int
    train_loss: float
    validation_loss: float | None
    """`None`, like the next two, in a run that has no validation split."""
    first_score: float | None
    """The task's first metric on the validation split, such as the accuracy."""
    second_score: float | None
    """Its second metric, such as the balanced accuracy."""
    seconds: float


@dataclass
class Checkpoint:
    settings: dict[str, Any]
    """The config, all filled in."""
    data_checksum: int
    description: dict[str, Any]
    """As in the weights file."""
    loop: dict[str, Any] = field(default_factory=dict)
    """`Loop.state_dict`."""
    history: list[EpochRecord] = field(default_factory=list)
    best: dict[str, Any] = field(default_factory=dict)
    """The chosen `epoch` so far, and its `validation` metrics."""
    epoch_seconds: float = 0.0
    """Spent so far on an unfinished epoch."""
    earlier_record: dict[str, torch.Tensor] = field(default_factory=dict)
    """What the weights that the run started from had seen."""
    probe: dict[str, Any] = field(default_factory=dict)
    """The validation metrics of epoch 0, in a run that started as a linear probe."""

    def save(self, folder: Path) -> None:
        content = io.BytesIO()
        torch.save(vars(self) | {"history": list(map(tuple, self.history)), "format_version": FORMAT_VERSION}, content)
        write_atomically(folder / CHECKPOINT_FILE, content.getvalue())

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Loading runs no code from the file."""
        path = folder / CHECKPOINT_FILE
        try:
            with zipfile.ZipFile(path) as archive:  # torch does not check its own checksums
                if archive.testzip():
                    raise zipfile.BadZipFile
            state = torch.load(path, "cpu", weights_only=True)
            check_format_version(path, state.pop("format_version"), FORMAT_VERSION)
            return cls(**state | {"history": [EpochRecord(*record) for record in state["history"]]})
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, KeyError, TypeError) as error:
            raise ValueError(
                f"{path} is damaged, so the run cannot be resumed. Give its folder as the weights of a new run."
            ) from error
