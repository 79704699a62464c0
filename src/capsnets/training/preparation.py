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
from capsnets.models.timm_backbone import TimmBackbone, timm_backbones
from capsnets.ops.checks import as_pair
from capsnets.tasks import task_of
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
    task = task_of(wanted.model)
    source = open_source(data, wanted.label_column, task.name, wanted.ignore_label)
    config, notes = replace(apply_recipe(wanted, source.named), data=source.location), list(source.notes)
    loading = Loading(size, None, None, wanted.cache_gib, wanted.workers, Recipe.of(config).max_side, task.letterbox)
    if earlier:
        inherited = None if wanted.max_side and not checkpoint else earlier.preprocessing.size
        loading = loading._replace(size=size or inherited, channels=earlier.preprocessing.channels)
    if checkpoint and earlier:
        loading = loading._replace(white=earlier.preprocessing.white)
    splits = load_training_data(source, wanted.holdout, loading)
    splits = splits._replace(train=splits.train.at_most(wanted.max_images))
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
    preprocessing = replace(preprocessing, white=splits.white, letterbox=task.letterbox)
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
    elif backbone := next(timm_backbones(predictor.model), None):
        if config.pretrained:
            predictor = _with_pretrained(predictor, backbone, config.pretrained)
            notes.append(f"The backbone starts from the pretrained {backbone.name}.")
        else:
            config = replace(config, backbone_rate=wanted.backbone_rate or 1.0)
    notes += task.adapt(predictor.model, splits.train)
    config = replace(fit_to_data(wanted, config, predictor.model, len(splits.train)), options=predictor.options)
    if wanted.shift is None:  # a recipe's is for the sizes that it has in mind
        config = replace(config, shift=min(Recipe.of(config).shift, min(preprocessing.size) // 2))
    if (shift := Recipe.of(config).shift) >= min(preprocessing.size):
        raise ValueError(f"A shift of {shift} would blank these images. Keep it below {min(preprocessing.size)}.")
    checkpoint = Checkpoint(asdict(config), _checksum(splits), weights.describe(predictor))
    return Preparation(config, source, splits, predictor, checkpoint, notes)


def describe(prepared: Preparation) -> str:
    """What was found and inferred."""
    config, source, data, predictor, _, notes = prepared
    channels, height, width = data.train.image_shape
    counts = data.train.class_counts(len(data.classes)).tolist()
    unit = f", with their {data.train.annotations.unit}" if data.train.annotations else ""
    parameters = sum(parameter.numel() for parameter in predictor.model.parameters())
    colour = {1: "grey", 3: "colour"}.get(channels, f"with {channels} channels")
    held_out = " and ".join(split for split in ("validation", "test") if split not in source.splits)
    pool = "the training images" if unit else "each training class"
    sizes = some_of((f"{name} ({count:,})" for name, count in zip(data.classes, counts, strict=True)), 12)
    lines = [
        f"{source.name}: {len(data.classes)} classes, {height}x{width} {colour}; {len(data.train):,} images to train, "
        f"{len(data.validation):,} to validate, {len(data.test):,} to test",
        f"classes{unit}: {sizes}",
        *[f"Holding out {config.holdout:.0%} of {pool} for {held_out}."] * bool(held_out),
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


def _with_pretrained(predictor: Predictor, backbone: TimmBackbone, pretrained: bool | str) -> Predictor:
    """Load the backbone's weights, and standardise RGB images as they expect."""
    backbone.load_pretrained(pretrained if isinstance(pretrained, str) else None)
    mean, std = backbone.levels
    if len(mean) != predictor.preprocessing.channels:
        return predictor
    return replace(predictor, preprocessing=replace(predictor.preprocessing, mean=mean, std=std))


def _fit_preprocessing(train: Split) -> Preprocessing:
    channels, height, width = train.image_shape
    return Preprocessing.fit(
        train.images(_spread(train, max(_CHECKED_IMAGES, _MEASURED_VALUES // (channels * height * width))))
    )


def _checksum(data: TrainingData) -> int:
    """Of the classes, all labels, and a few images of each split with their masks or boxes."""
    checksum = zlib.crc32(ascii(data.classes).encode())
    for split in data.splits:
        some = _spread(split, _CHECKED_IMAGES)
        targets = (split.class_counts(0), *split.targets(some)) if split.annotations else (split.labels,)
        for tensor in (*targets, *split.images(some)):
            checksum = zlib.crc32(tensor.contiguous().numpy().tobytes(), checksum)
    return checksum


def _spread(split: Split, most: int) -> tuple[torch.Tensor, ...]:
    """Batches of evenly spaced places."""
    return torch.arange(0, len(split), math.ceil(len(split) / most)).split(_CHECKED_IMAGES)
