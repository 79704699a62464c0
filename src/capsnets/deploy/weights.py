"""The weights file: a safetensors file whose metadata says how to rebuild and feed the model."""

import json
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from capsnets.data.images.preprocessing import Preprocessing
from capsnets.data.splitting.format_1 import Format1Record
from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.deploy.devices import choose_device
from capsnets.deploy.ensemble import combine, find_folds
from capsnets.deploy.predictor import Predictor
from capsnets.models import ModelInfo, ModelSource, model_info, resolve_model
from capsnets.models.limits import TooLargeError, limit_parameters
from capsnets.tasks import Task, get_task
from capsnets.utils.files import check_format_version, write_atomically
from capsnets.utils.modules import count_parameters

FORMAT_VERSION = 2
WEIGHTS_FILE = "model.safetensors"
METADATA_KEY = "capsnets"
SHIPPED_FOLDER = Path(__file__).with_name("trained")
_RECORD_PREFIX = "capsnets/record/"  # no parameter's name starts so
_SPARE_PARAMETERS = 2**25  # a builder may make layers that it drops, as timm does a classifier


@dataclass(frozen=True)
class RunFolder:
    """A run folder whose model's builder is known, so that `load` need not be told. It can stand for its path."""

    folder: Path
    info: ModelInfo

    def __fspath__(self) -> str:
        return str(self.folder)


def describe(predictor: Predictor) -> dict[str, Any]:
    """All but the weights and the record of the training images, in the types of JSON."""
    description = {
        "format_version": FORMAT_VERSION,
        "model": predictor.model.problem.model_name,
        "task": predictor.task.name,
        "options": predictor.options,
        "classes": predictor.classes,
        "preprocessing": asdict(predictor.preprocessing),
    }
    if predictor.seed is not None:
        description["seed"] = predictor.seed
    if predictor.task.calibration:
        description["calibration"] = dict(predictor.task.calibration)
    if isinstance(predictor.record, Format1Record):
        description["holdout"] = predictor.record._asdict()
    return json.loads(json.dumps(description))


def rebuild(description: dict[str, Any], info: ModelInfo | None = None) -> Predictor:
    """The inverse of `describe`, with fresh weights. Without `info`, the model must be a registered one."""
    info = info or model_info(description["model"])
    task = _stored_task(description)
    preprocessing = Preprocessing.from_json(description["preprocessing"])
    classes = tuple(description["classes"])
    options = description["options"] if info.module is None else {}
    seed = description.get("seed")
    with torch.random.fork_rng(devices=[]):  # the initial weights must not use up the caller's random numbers
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        model = task.bind_model(info).create(len(classes), preprocessing.channels, preprocessing.size, options)
    record = Format1Record(**description["holdout"]) if "holdout" in description else TrainingRecord()
    return Predictor(model, task, options, classes, preprocessing, record, seed)


def save(predictor: Predictor, path: Path) -> None:
    tensors = {name: _unshared_copy(tensor) for name, tensor in predictor.model.state_dict().items()}
    if isinstance(predictor.record, TrainingRecord):
        tensors |= {_RECORD_PREFIX + name: tensor for name, tensor in predictor.record.to_tensors().items()}
    description = describe(predictor)
    description["checksum"] = checksum_of(description, tensors)
    write_atomically(path, safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(description)}))


def _unshared_copy(tensor: Tensor) -> Tensor:
    """Safetensors refuses tensors that share memory, as tied weights do."""
    return tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)


def load(run: str | os.PathLike[str], device: str = "auto", *, model: ModelSource | None = None) -> Predictor:
    """Open a trained model. Loading runs no code from the file, and imports nothing that the file names.

    Args:
        run: a run folder, a weights file, or the name of a shipped model. A cross-validation gives the average of its
            folds' models.
        device: "auto", "cpu", "cuda" or "cuda:1".
        model: if the network is your own, its builder, that builder's import path, or a module to load into.
    """
    if members := load_folds(run, device, model=model):
        return combine(members)
    target = choose_device(device)
    path = find_weights(run)
    if model is None and isinstance(run, RunFolder):
        model = run.info
    info = None if model is None else resolve_model(model)
    with _explaining_errors(path, f"is damaged, or is not a {WEIGHTS_FILE} that capsnets wrote"):
        description, tensors = _read(path)
    record_tensors = {
        name.removeprefix(_RECORD_PREFIX): tensors.pop(name)
        for name in list(tensors)
        if name.startswith(_RECORD_PREFIX)
    }
    cause = f"does not fit the model {info.name}" if info else "is damaged, or does not fit its model"
    with _explaining_errors(path, cause):
        predictor = _rebuild_within(description, info, sum(tensor.numel() for tensor in tensors.values()))
        if info is not None and info.module is not None and description["format_version"] > 1:
            _check_shapes(predictor.model, tensors)
        predictor.model.load_state_dict(tensors)
        if record_tensors:
            predictor = replace(predictor, record=TrainingRecord.from_tensors(record_tensors))
    predictor.model.to(target).eval()
    return predictor


def load_folds(run: str | os.PathLike[str], device: str, *, model: ModelSource | None = None) -> list[Predictor]:
    """The model of each fold of a cross-validation, or none for any other `run`. A given module is copied."""
    if not (folds := find_folds(run)):
        return []
    model = run.info if model is None and isinstance(run, RunFolder) else model
    info = None if model is None else resolve_model(model).without_side_effects()
    return [load(fold, device, model=info) for fold in folds]


def _check_shapes(model: nn.Module, tensors: dict[str, Tensor]) -> None:
    """`load_state_dict` would overwrite all the user's weights that fit before it raised for the others."""
    state = model.state_dict(keep_vars=True)
    for name in sorted(state.keys() | tensors.keys()):
        if name not in state or name not in tensors:
            raise RuntimeError(f"only one of them has {name}")
        if not nn.parameter.is_lazy(state[name]) and state[name].shape != tensors[name].shape:
            raise RuntimeError(f"{name} is {list(tensors[name].shape)} there, and {list(state[name].shape)} here")


def task_of_run(run: str | os.PathLike[str]) -> Task:
    """The task of a run that `load` can open, without building its model."""
    return _stored_task(_read_description(find_weights(run, any_fold=True)))


def tile_size_of_run(run: str | os.PathLike[str]) -> tuple[int, int] | None:
    """The height and width of the patches on which a run was trained, or `None` if its images were resized."""
    preprocessing = Preprocessing.from_json(_read_description(find_weights(run, any_fold=True))["preprocessing"])
    return preprocessing.size if preprocessing.tiled else None


def _stored_task(description: dict[str, Any]) -> Task:
    """Files that name no task are of a registered model, which has one."""
    task = get_task(description.get("task") or model_info(description["model"]).task)
    return task.replace(calibration=description["calibration"]) if "calibration" in description else task


@contextmanager
def _explaining_errors(path: Path, cause: str) -> Iterator[None]:
    try:
        yield
    except (
        safetensors.SafetensorError,
        json.JSONDecodeError,
        KeyError,
        TypeError,
        RuntimeError,
        TooLargeError,
    ) as error:
        raise ValueError(f"{path} {cause} ({error!r:.300}).") from error


def _read_description(path: Path) -> dict[str, Any]:
    with safetensors.safe_open(path, "pt") as file:
        return json.loads((file.metadata() or {})[METADATA_KEY])


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    description = _read_description(path)
    check_format_version(path, description["format_version"], FORMAT_VERSION)
    tensors = safetensors.torch.load_file(path)
    if description.pop("checksum", None) not in (None, checksum_of(description, tensors)):
        raise RuntimeError("it does not match its checksum")
    return description, tensors


def _rebuild_within(description: dict[str, Any], info: ModelInfo | None, stored: int) -> Predictor:
    """Spends no memory on a model that has far more parameters than the `stored` values."""
    try:
        with limit_parameters(2 * stored + _SPARE_PARAMETERS, f"but the file has {stored:,}"):
            return rebuild(description, info)
    except TooLargeError:  # most may be in layers that the builder drops. The meta device tells, but is slow to start
        with torch.device("meta"), limit_parameters(math.inf, ""):
            if count_parameters(rebuild(description, info).model) > stored:
                raise
        return rebuild(description, info)


def checksum_of(description: dict[str, Any], tensors: dict[str, Tensor]) -> int:
    """The CRC-32 of the description's JSON, then of the tensors' bytes in the order of their names."""
    checksum = zlib.crc32(json.dumps(description).encode())
    for name in sorted(name for name in tensors if tensors[name].numel()):
        checksum = zlib.crc32(tensors[name].cpu().flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def find_weights(run: str | os.PathLike[str], any_fold: bool = False) -> Path:
    """A run's weights file. A cross-validation has several, and is refused unless `any_fold` will do."""
    folds = find_folds(run)
    if folds and not any_fold:
        raise ValueError(f"{os.fspath(run)} has a model for each fold, but this takes one, such as {folds[0]}.")
    path = folds[0] if folds else Path(run).expanduser()
    shipped = {file.stem: file for file in sorted(SHIPPED_FOLDER.glob("*.safetensors"))}
    if not path.exists() and os.fspath(run) in shipped:
        return shipped[os.fspath(run)]
    path = path / WEIGHTS_FILE if path.is_dir() else path
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} does not exist. Give a folder that `capsnets train` wrote, its {WEIGHTS_FILE}, "
            f"or one of {', '.join(shipped)}."
        )
    return path
