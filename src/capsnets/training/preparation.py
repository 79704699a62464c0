"""From settings to the data, the model and the state that a run starts or goes on with."""

import math
import zlib
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch

from capsnets.data.holdout import Holdout
from capsnets.data.images import FULL_WHITE
from capsnets.data.listing import some_of
from capsnets.data.preprocessing import Preprocessing
from capsnets.data.source import Source, open_source
from capsnets.data.splits import Loading, Split, TrainingData, load_training_data
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.deploy.text import printable
from capsnets.models.registry import create_model, resolve_options
from capsnets.ops.checks import as_pair
from capsnets.training.checkpoint import Checkpoint
from capsnets.training.config import TrainConfig
from capsnets.training.fine_tuning import copy_weights
from capsnets.training.recipes import Recipe, apply_recipe
from capsnets.training.sizing import fit_to_data

_MEASURED_VALUES = 2**28  # of the training images, for their mean and deviation
_CHECKED_IMAGES = 64


class Preparation(NamedTuple):
    config: TrainConfig
    """All filled in."""
    source: Source
    data: TrainingData
    predictor: Predictor
    checkpoint: Checkpoint
    notes: list[str]


def prepare(wanted: TrainConfig, data: Any, checkpoint: Checkpoint | None) -> Preparation:
    """`data` is what `open_source` takes."""
    base = weights.load(wanted.weights, "cpu") if wanted.weights and not checkpoint else None
    earlier = weights.rebuild(checkpoint.description) if checkpoint else base
    size = None if wanted.image_size is None else as_pair("train", "image_size", wanted.image_size)
    loading = Loading(size, cache_gib=wanted.cache_gib, workers=wanted.workers)
    if earlier:
        loading = loading._replace(size=size or earlier.preprocessing.size, channels=earlier.preprocessing.channels)
    if checkpoint and earlier:
        loading = loading._replace(white=earlier.preprocessing.white)
    source = open_source(data, wanted.label_column)
    splits = load_training_data(source, wanted.holdout, loading)
    config, notes = replace(apply_recipe(wanted, source.named), data=source.location), list(source.notes)
    if checkpoint and earlier:
        if _checksum(splits) != checkpoint.data_checksum:
            raise ValueError(
                f"{source.location} is not the data that the run in {wanted.out} started on, or has changed since. "
                "Give that data, or give the run as the weights of a new one."
            )
        return Preparation(config, source, splits, earlier, checkpoint, notes)

    preprocessing = (
        _fit_preprocessing(splits.train)
        if base is None
        else replace(base.preprocessing, size=splits.train.image_shape[1:])
    )
    preprocessing = replace(preprocessing, white=splits.white)
    if splits.white != FULL_WHITE:
        notes.append(
            f"The 16-bit images seem to fill {splits.white.bit_length()} bits, so {splits.white:,} is read as white."
        )
    predictor = _new_predictor(
        config, splits.classes, preprocessing, Holdout.of(source.splits["train"], wanted.holdout)
    )
    if base:
        fresh = copy_weights(base, predictor)
        notes.append(f"Starting from {wanted.weights}" + (f", with new {some_of(fresh)}." if fresh else "."))
    config = replace(fit_to_data(wanted, config, predictor.model, len(splits.train)), options=predictor.options)
    if (shift := Recipe.of(config).shift) >= min(preprocessing.size):
        raise ValueError(f"A shift of {shift} would blank these images. Keep it below {min(preprocessing.size)}.")
    checkpoint = Checkpoint(asdict(config), _checksum(splits), weights.describe(predictor))
    return Preparation(config, source, splits, predictor, checkpoint, notes)


def describe(prepared: Preparation) -> str:
    """What was found and inferred."""
    config, source, data, predictor, _, notes = prepared
    channels, height, width = data.train.image_shape
    counts = data.train.labels.bincount(minlength=len(data.classes)).tolist()
    parameters = sum(parameter.numel() for parameter in predictor.model.parameters())
    colour = {1: "grey", 3: "colour"}.get(channels, f"with {channels} channels")
    held_out = " and ".join(split for split in ("validation", "test") if split not in source.splits)
    lines = [
        f"{source.name}: {len(data.classes)} classes, {height}x{width} {colour}; {len(data.train):,} images to train, "
        f"{len(data.validation):,} to validate, {len(data.test):,} to test",
        f"classes: {some_of((f'{name} ({count:,})' for name, count in zip(data.classes, counts, strict=True)), 12)}",
        *[f"Holding out {config.holdout:.0%} of each training class for {held_out}."] * bool(held_out),
        *notes,
        f"{config.model}: {parameters:,} parameters; "
        f"{config.recipe} recipe, batch {config.batch_size}, {'with' if config.flip else 'no'} flips",
    ]
    return "\n".join(map(printable, lines))


def _new_predictor(
    config: TrainConfig, classes: tuple[str, ...], preprocessing: Preprocessing, holdout: Holdout
) -> Predictor:
    options = resolve_options(config.model, config.options)
    with torch.random.fork_rng(devices=[]):  # the caller's random state is not ours to reseed
        torch.default_generator.manual_seed(config.seed)
        model = create_model(config.model, len(classes), preprocessing.channels, preprocessing.size, **options)
    return Predictor(model, options, classes, preprocessing, holdout)


def _fit_preprocessing(train: Split) -> Preprocessing:
    channels, height, width = train.image_shape
    return Preprocessing.fit(
        train.images(_spread(train, max(_CHECKED_IMAGES, _MEASURED_VALUES // (channels * height * width))))
    )


def _checksum(data: TrainingData) -> int:
    """Of the classes, all labels, and a few images of each split."""
    checksum = zlib.crc32(ascii(data.classes).encode())
    for split in data.splits:
        for tensor in (split.labels, *split.images(_spread(split, _CHECKED_IMAGES))):
            checksum = zlib.crc32(tensor.contiguous().numpy().tobytes(), checksum)
    return checksum


def _spread(split: Split, most: int) -> tuple[torch.Tensor, ...]:
    """Batches of evenly spaced places."""
    return torch.arange(0, len(split), math.ceil(len(split) / most)).split(_CHECKED_IMAGES)
