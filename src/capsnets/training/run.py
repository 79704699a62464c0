"""A whole training run, from settings to a tested model."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from capsnets.data.images.inputs import ImageInput
from capsnets.deploy import weights
from capsnets.deploy.ensemble import combine, find_folds
from capsnets.deploy.predictor import Predictor
from capsnets.models import ModelInfo, ModelSource, model_info
from capsnets.settings import TrainConfig
from capsnets.training.cross_validation import cross_validate
from capsnets.training.distributed.cluster import launch
from capsnets.training.engine import time_limit
from capsnets.training.setup.request import LossFunction, make_request
from capsnets.training.setup.teacher import TeacherSource
from capsnets.training.storage.checkpoint import Checkpoint, EpochRecord
from capsnets.training.storage.folder import METRICS_FILE, read_config
from capsnets.training.worker import train_in_process
from capsnets.utils.modules import keeping_modes


@dataclass(frozen=True)
class Run(weights.RunFolder):
    """A finished run. It can stand wherever its `folder` can, and then also names its model's builder."""

    config: TrainConfig
    metrics: dict[str, Any]
    """As in `metrics.json`: the chosen `epoch`, and its `validation` and `test` metrics, which may be `None`."""
    history: list[EpochRecord]
    """Empty in a cross-validation, whose `folds` have their own."""
    predictor: Predictor
    """In a cross-validation, the average of the folds' models."""
    folds: tuple["Run", ...] = ()
    """In a cross-validation, the run of each fold."""

    @classmethod
    def open(cls, folder: Path, device: str, info: ModelInfo) -> Self:
        metrics = json.loads((folder / METRICS_FILE).read_bytes())
        if folds := tuple(cls.open(fold, device, info.without_side_effects()) for fold in find_folds(folder)):
            config = replace(folds[0].config, out=str(folder), fold=None, time_limit=read_config(folder)["time_limit"])
            return cls(folder, folds[0].info, config, metrics, [], combine([fold.predictor for fold in folds]), folds)
        checkpoint = Checkpoint.load(folder)
        predictor = weights.load(folder, device, model=info)
        config = TrainConfig(**checkpoint.settings)
        return cls(folder, info.without_side_effects(), config, metrics, checkpoint.history, predictor)

    def predict(
        self,
        images: ImageInput | Iterable[ImageInput],
        *,
        out: str | os.PathLike[str] | None = None,
        min_score: float | None = None,
        nms_iou: float | None = None,
        tile: int | None = None,
        embeddings: bool = False,
        probability_maps: bool = False,
        on_error: Callable[[Exception], object] | None = None,
    ) -> list[Any]:
        """See `Predictor.predict`."""
        return self.predictor.predict(
            images,
            out=out,
            min_score=min_score,
            nms_iou=nms_iou,
            tile=tile,
            embeddings=embeddings,
            probability_maps=probability_maps,
            on_error=on_error,
        )


def train(
    *,
    data: Any = None,
    model: ModelSource | None = None,
    loss: str | LossFunction | None = None,
    teacher: TeacherSource | None = None,
    groups: Any = None,
    config: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train a model, choose an epoch on the validation split, and test that one. With `folds`, do so for each.

    Args:
        data: a name or a path; a pair `(images, targets)` or a Dataset; or a dict of those two by split.
        model: a registered name; a builder, which takes a `Problem`, or its import path `package.module:builder`; or
            any `torch.nn.Module`, which is trained in place and ends with the chosen epoch's weights.
            With `folds`, each fold trains a copy of it.
        loss: the name of one of the task's losses; or a function of the model's outputs and the targets, or its
            import path. If the function has an argument `images`, it is also given the images, from 0 to 1.
        teacher: a network whose outputs the model learns too, and which is left as it is. A run, its folder or its
            predictor also gives the model its preprocessing. A module is given the model's own inputs.
        groups: such as each image's patient, whose images then stay in one split. It is a sequence, a dict of
            sequences by split, or a dict from file names.
        config: a YAML file of settings, such as an earlier run's `config.yaml`.
        resume: go on with the run in `out`, or else with the latest under `runs/` that has these settings.
            If they describe a run that has not started, start it.
        progress: show a progress bar and a line per epoch on standard error.
        settings: any others that `capsnets train --help` lists, such as `out` and `epochs`. They override the file.
    """
    started = time_limit.now()
    request = make_request(
        data=data, model=model, loss=loss, teacher=teacher, groups=groups, config=config, resume=resume, **settings
    )
    device, devices = request.config.device, request.config.devices
    # The library's models and losses use every parameter, which spares DDP a search for those that have no gradient.
    find_unused = not request.info.is_builtin or request.loss_function is not None
    with nullcontext() if request.info.module is None else keeping_modes(request.info.module):
        if request.config.folds and request.config.fold is None:
            folder = launch(partial(cross_validate, request, progress), device, devices, find_unused)
        else:
            folder = launch(partial(train_in_process, request, progress, started), device, devices, find_unused)
        info = (
            request.task.bind_model(model_info(read_config(folder)["model"])) if request.chooses_model else request.info
        )
        return Run.open(folder, device, info)
