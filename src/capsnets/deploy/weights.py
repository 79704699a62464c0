"""The weights file: a safetensors file whose metadata says how to rebuild and feed the model."""

import json
import math
import os
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from capsnets.data.images.preprocessing import Preprocessing
from capsnets.data.splitting.format_1 import Holdout
from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.deploy.devices import choose_device
from capsnets.deploy.predictor import Predictor
from capsnets.models import create_model
from capsnets.models.limits import TooLargeError, at_most_parameters
from capsnets.utils.files import write_atomically

FORMAT_VERSION = 2
WEIGHTS_FILE = "model.safetensors"
METADATA_KEY = "capsnets"
SHIPPED_FOLDER = Path(__file__).with_name("trained")
_RECORD_PREFIX = "capsnets/record/"  # no parameter's name starts so
_SPARE_PARAMETERS = 2**25  # a builder may make layers that it drops, as timm does a classifier


def describe(predictor: Predictor) -> dict[str, Any]:
    """All but the weights and the record of the training images, in the types of JSON."""
    description = {
        "format_version": FORMAT_VERSION,
        "model": predictor.model.problem.model_name,
        "options": predictor.options,
        "classes": predictor.classes,
        "preprocessing": asdict(predictor.preprocessing),
    }
    if isinstance(predictor.record, Holdout):
        description["holdout"] = predictor.record._asdict()
    return json.loads(json.dumps(description))


def rebuild(description: dict[str, Any]) -> Predictor:
    """The inverse of `describe`, with fresh weights."""
    preprocessing = Preprocessing.from_json(description["preprocessing"])
    classes, options = tuple(description["classes"]), description["options"]
    with torch.random.fork_rng(devices=[]):  # the initial weights must not use up the caller's random numbers
        model = create_model(description["model"], len(classes), preprocessing.channels, preprocessing.size, **options)
    record = Holdout(**description["holdout"]) if "holdout" in description else TrainingRecord()
    return Predictor(model, options, classes, preprocessing, record)


def save(predictor: Predictor, path: Path) -> None:
    tensors = {name: _own_copy(tensor) for name, tensor in predictor.model.state_dict().items()}
    if isinstance(predictor.record, TrainingRecord):
        tensors |= {_RECORD_PREFIX + name: tensor for name, tensor in predictor.record.to_tensors().items()}
    description = describe(predictor)
    description["checksum"] = _checksum(description, tensors)
    write_atomically(path, safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(description)}))


def _own_copy(tensor: Tensor) -> Tensor:
    """Safetensors refuses tensors that share memory, as tied weights do."""
    return tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)


def load(run: str | os.PathLike[str], device: str = "auto") -> Predictor:
    """Open a run folder, a weights file, or a shipped model by name. Loading runs no code from the file."""
    target, path = choose_device(device), find_weights(run)
    try:
        predictor = _read(path)
    except (
        safetensors.SafetensorError,
        KeyError,
        TypeError,
        RuntimeError,
        json.JSONDecodeError,
        TooLargeError,
    ) as error:
        reason = repr(error)[:200]
        raise ValueError(f"{path} is damaged, or is not a {WEIGHTS_FILE} that capsnets wrote ({reason}).") from error
    predictor.model.to(target).eval()
    return predictor


def _read(path: Path) -> Predictor:
    with safetensors.safe_open(path, "pt") as file:
        description = json.loads((file.metadata() or {})[METADATA_KEY])
    if (version := description["format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, but this capsnets reads up to {FORMAT_VERSION}. Upgrade it."
        )
    tensors = safetensors.torch.load_file(path)
    if description.pop("checksum", None) not in (None, _checksum(description, tensors)):
        raise RuntimeError("it does not match its checksum")
    seen = {
        name.removeprefix(_RECORD_PREFIX): tensors.pop(name)
        for name in list(tensors)
        if name.startswith(_RECORD_PREFIX)
    }
    stored = sum(tensor.numel() for tensor in tensors.values())
    predictor = _rebuild_within(description, stored)
    predictor.model.load_state_dict(tensors)
    return replace(predictor, record=TrainingRecord.from_tensors(seen)) if seen else predictor


def _rebuild_within(description: dict[str, Any], stored: int) -> Predictor:
    """Spends no memory on a model that has far more parameters than the `stored` values."""
    try:
        with at_most_parameters(2 * stored + _SPARE_PARAMETERS, f"but the file has {stored:,}"):
            return rebuild(description)
    except TooLargeError:  # most may be in layers that the builder drops. The meta device tells, but is slow to start
        with torch.device("meta"), at_most_parameters(math.inf, ""):
            if sum(parameter.numel() for parameter in rebuild(description).model.parameters()) > stored:
                raise
        return rebuild(description)


def _checksum(description: dict[str, Any], tensors: dict[str, Tensor]) -> int:
    """The CRC-32 of the description's JSON, then of the tensors' bytes in the order of their names."""
    checksum = zlib.crc32(json.dumps(description).encode())
    for name in sorted(name for name in tensors if tensors[name].numel()):
        checksum = zlib.crc32(tensors[name].cpu().flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def find_weights(run: str | os.PathLike[str]) -> Path:
    path = Path(run).expanduser()
    shipped = {own.stem: own for own in sorted(SHIPPED_FOLDER.glob("*.safetensors"))}
    if not path.exists() and os.fspath(run) in shipped:
        return shipped[os.fspath(run)]
    path = path / WEIGHTS_FILE if path.is_dir() else path
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} does not exist. Give a folder that `capsnets train` wrote, its {WEIGHTS_FILE}, "
            f"or one of {', '.join(shipped)}."
        )
    return path
