"""The models of a cross-validation's folds as one predictor, which averages them."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.deploy.predictor import Predictor
from capsnets.models import Network
from capsnets.tasks.ensembling import Ensembling
from capsnets.utils.modules import device_of

METRICS_FILE = "metrics.json"


def fold_folder(folder: Path, fold: int) -> Path:
    """Where a cross-validation keeps the run of a `fold`, counted from 1."""
    return folder / f"fold-{fold}"


def find_folds(run: str | os.PathLike[str]) -> list[Path]:
    """The folders of a finished cross-validation's folds, or none if `run` is anything else."""
    folder = Path(run).expanduser()
    if (folder / METRICS_FILE).is_file() and any(folder.glob("fold-*")):
        count = len(json.loads((folder / METRICS_FILE).read_bytes()).get("folds", ()))
        return [fold_folder(folder, fold) for fold in range(1, count + 1)]
    if fold_folder(folder, 1).is_dir():
        raise FileNotFoundError(f"The cross-validation in {folder} is not finished. Go on with it with --resume.")
    return []


class AveragedNetwork(Network):
    """Maps images that are normalized for the first of `members` to the average of all, as logits.

    Attributes:
        members: their networks, and not copies.
    """

    def __init__(self, members: Sequence[Predictor], ensembling: Ensembling) -> None:
        first = members[0].model
        super().__init__(first.problem, first.min_size)
        self.members = nn.ModuleList(member.model for member in members)
        self.ensembling = ensembling
        levels = [member.preprocessing.levels(device_of(first)) for member in members]
        means, deviations = map(torch.stack, zip(*levels, strict=True))
        self.scales = nn.Buffer(deviations[0] / deviations)
        self.shifts = nn.Buffer((means[0] - means) / deviations)
        for name in ensembling.buffers:
            self.register_buffer(name, torch.stack([member.get_buffer(name) for member in self.members]).mean(0))

    def forward(self, images: Tensor) -> Tensor:
        logits = [
            member.to_logits(member(images * self.scales[index] + self.shifts[index]))  # type: ignore[operator]
            for index, member in enumerate(self.members)
        ]
        return self.ensembling.average(logits)


@dataclass(frozen=True)
class Ensemble(Predictor):
    """A predictor whose `model` is an `AveragedNetwork`."""

    def _embed(self, images: Tensor) -> NoReturn:
        raise ValueError("Each fold's model has embeddings of its own. Give one fold's folder, such as RUN/fold-1.")


def combine(members: Sequence[Predictor]) -> Ensemble:
    """The average of the folds' predictors. It counts as trained on every image that any of them has seen."""
    first = members[0]
    if len({(member.classes, member.preprocessing.image_format, member.task.name) for member in members}) > 1:
        raise ValueError("These folds are not of one cross-validation: their classes or their images differ.")
    check_independent([member.model for member in members])
    ensembling = first.task.ensembling([member.task.calibration for member in members])
    seen = [member.record.seen for member in members if isinstance(member.record, TrainingRecord)]
    return Ensemble(
        AveragedNetwork(members, ensembling).eval(),
        first.task.replace(calibration=ensembling.calibration),
        first.options,
        first.classes,
        first.preprocessing,
        TrainingRecord(trained=np.unique(np.concatenate(seen))),
    )


def check_independent(models: Sequence[Network]) -> None:
    """Refuse a builder whose models share weights. Each fold would learn from the others' test images."""
    weights = [weight for model in models for weight in model.parameters()]
    if len(set(weights)) < len(weights):
        raise ValueError(
            f"The builder {models[0].problem.model_name} gives the same layers at every call, but each fold needs "
            "its own. Make them within the builder, or copy them there with copy.deepcopy."
        )
