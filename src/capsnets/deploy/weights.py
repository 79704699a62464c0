"""The weights file: a safetensors file whose metadata says how to rebuild and feed the model."""

import json
import os
from dataclasses import asdict
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from capsnets.data.holdout import Holdout
from capsnets.data.preprocessing import Preprocessing
from capsnets.deploy.atomic import write_atomically
from capsnets.deploy.devices import choose_device
from capsnets.deploy.predictor import Predictor
from capsnets.models import create_model

FORMAT_VERSION = 1
WEIGHTS_FILE = "model.safetensors"
_METADATA_KEY = "capsnets"


def save(predictor: Predictor, path: Path) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "model": predictor.model.problem.model_name,
        "options": predictor.options,
        "classes": predictor.classes,
        "preprocessing": asdict(predictor.preprocessing),
        "holdout": predictor.holdout._asdict(),
    }
    tensors = {name: tensor.contiguous() for name, tensor in predictor.model.state_dict().items()}
    write_atomically(path, safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(description)}))


def load(run: str | os.PathLike[str], device: str = "auto") -> Predictor:
    """Open a run folder or a weights file. Loading runs no code from the file."""
    target, path = choose_device(device), find_weights(run)
    try:
        predictor = _read(path)
    except (safetensors.SafetensorError, KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        reason = repr(error)[:200]
        raise ValueError(f"{path} is damaged, or is not a {WEIGHTS_FILE} that capsnets wrote ({reason}).") from error
    predictor.model.to(target).eval()
    return predictor


def _read(path: Path) -> Predictor:
    with safetensors.safe_open(path, "pt") as file:
        description = json.loads((file.metadata() or {})[_METADATA_KEY])
    if (version := description["format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, but this capsnets reads up to {FORMAT_VERSION}. Upgrade it."
        )
    preprocessing = Preprocessing(**{key: tuple(value) for key, value in description["preprocessing"].items()})
    classes, options = tuple(description["classes"]), description["options"]
    with torch.random.fork_rng(devices=[]):  # the initial weights must not use up the caller's random numbers
        model = create_model(description["model"], len(classes), preprocessing.channels, preprocessing.size, **options)
    model.load_state_dict(safetensors.torch.load_file(path))
    return Predictor(model, options, classes, preprocessing, Holdout(**description["holdout"]))


def find_weights(run: str | os.PathLike[str]) -> Path:
    path = Path(run).expanduser()
    path = path / WEIGHTS_FILE if path.is_dir() else path
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} does not exist. Give a folder that `capsnets train` wrote, or its {WEIGHTS_FILE}."
        )
    return path
