"""From settings to the data, the model and the state that a run starts or goes on with."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from capsnets.data.images.image_format import FULL_WHITE, ImageFormat
from capsnets.data.images.preprocessing import Preprocessing
from capsnets.data.images.survey import describe_levels
from capsnets.data.loading import Loading, TrainingData, load_training_data
from capsnets.data.source import Source, open_source
from capsnets.data.splits import Split
from capsnets.data.splitting import format_1
from capsnets.data.splitting.holdout import divide, with_test_split
from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.models.parts.timm_backbone import TimmBackbone, timm_backbones
from capsnets.models.registry import create_model, resolve_options
from capsnets.ops.checks import as_pair
from capsnets.settings.config import TrainConfig
from capsnets.tasks import task_of
from capsnets.training.runs.checkpoint import Checkpoint
from capsnets.training.runs.folder import SKIPPED_FILE
from capsnets.training.setup.fine_tuning import copy_weights
from capsnets.training.setup.memory import estimate_large, within_memory
from capsnets.training.setup.recipes import Recipe, apply_recipe
from capsnets.training.setup.sizing import fit_to_data
from capsnets.utils.text import printable, some_of

_MEASURED_VALUES, _LEAST_MEASURED_IMAGES = 2**28, 64  # of the training images, for their mean and deviation


class Preparation(NamedTuple):
    config: TrainConfig
    """All filled in."""
    source: Source
    data: TrainingData
    predictor: Predictor
    checkpoint: Checkpoint
    notes: list[str]


def prepare(
    wanted: TrainConfig,
    data: Any,
    checkpoint: Checkpoint | None,
    groups: Any = None,
    say: Callable[[str], object] = lambda _: None,
) -> Preparation:
    """`data` and `groups` are what `open_source` takes. `say` is given what should not wait for the result."""
    return _resume(wanted, data, groups, checkpoint) if checkpoint else _start(wanted, data, groups, say)


def _open(wanted: TrainConfig, data: Any, groups: Any) -> tuple[Source, TrainConfig, Loading]:
    task = task_of(wanted.model)
    options = {name: getattr(wanted, name) for name in ("masks", "background", "group_column", "skip_bad")}
    source = open_source(data, wanted.label_column, task.name, wanted.ignore_label, groups=groups, **options)
    config = replace(
        apply_recipe(wanted, source.named),
        data=source.location,
        masks=wanted.masks and str(Path(wanted.masks).expanduser().resolve()),
        background=source.has_background,
    )
    loading = Loading(
        size=None if wanted.image_size is None else as_pair("train", "image_size", wanted.image_size),
        window=((wanted.window[0], wanted.window[1]),) if wanted.window else None,
        cache_gib=wanted.cache_gib,
        workers=wanted.workers,
        max_side=Recipe.of(config).max_side,
        letterbox=task.letterbox,
    )
    return source, config, loading


def _resume(wanted: TrainConfig, data: Any, groups: Any, checkpoint: Checkpoint) -> Preparation:
    predictor = weights.rebuild(checkpoint.description)
    is_format_1 = isinstance(predictor.record, format_1.Holdout)
    asked = replace(wanted, group_column="none", background=True) if is_format_1 else wanted
    source, config, loading = _open(asked, data, groups)
    loading = loading._replace(image_format=predictor.preprocessing.image_format)
    if is_format_1:
        splits = load_training_data(source, wanted.holdout, loading, format_1.divide)
        splits = splits._replace(train=splits.train.at_most(wanted.max_images))
        checksum = format_1.checksum(splits)
    else:
        earlier, source = TrainingRecord.from_tensors(checkpoint.earlier_record), with_test_split(source)
        splits = load_training_data(source, wanted.holdout, loading, partial(divide, earlier=earlier))
        checksum, predictor = splits.checksum(), replace(predictor, record=splits.record(earlier))
        splits = splits._replace(train=splits.train.at_most(wanted.max_images))
    if checksum != checkpoint.data_checksum:
        raise ValueError(
            f"{source.location} is not the data that the run in {wanted.out} started on, or has changed since. "
            "Give that data, with any groups, or give the run as the weights of a new one."
        )
    config = replace(config, group_column=wanted.group_column)
    return Preparation(config, source, splits, predictor, checkpoint, [*source.notes, *splits.notes])


def _start(wanted: TrainConfig, data: Any, groups: Any, say: Callable[[str], object]) -> Preparation:
    base = weights.load(wanted.weights, "cpu") if wanted.weights else None
    as_given, config, loading = _open(wanted, data, groups)
    source, earlier, saved_bytes = with_test_split(as_given), TrainingRecord(), None
    notes = list(source.notes)
    if base:
        size = loading.size or (None if wanted.max_side else base.preprocessing.size)
        own = base.preprocessing
        window = own.window or (None if own.white == FULL_WHITE else ((0.0, float(own.white)),))
        loading = loading._replace(size=size, channels=own.channels, inherited_window=window)
        known = (
            base.record if isinstance(base.record, TrainingRecord) else format_1.recover_record(as_given, base.record)
        )
        earlier = known or earlier
        if known is None and wanted.holdout and "test" not in source.splits:
            notes.append(f"{format_1.NO_RECORD} Any of them among these may be tested on.")

    def estimate(image_format: ImageFormat, classes: int) -> None:
        nonlocal saved_bytes
        saved_bytes = estimate_large(config, wanted.batch_size, image_format, classes, say)

    splits = load_training_data(source, wanted.holdout, loading, partial(divide, earlier=earlier), estimate)
    checksum, record = splits.checksum(), splits.record(earlier)
    splits = splits._replace(train=splits.train.at_most(wanted.max_images))
    has_its_scale = splits.image_format.window in (None, loading.inherited_window)
    preprocessing = base.preprocessing if base and has_its_scale else _fit_preprocessing(splits.train)
    preprocessing = preprocessing.with_format(splits.image_format)
    notes += [*splits.notes, *describe_levels(splits.image_format)]
    predictor = _new_predictor(config, splits.classes, preprocessing, record)
    if base:
        fresh = copy_weights(base, predictor)
        notes.append(f"Starting from {wanted.weights}" + (f", with new {some_of(fresh)}." if fresh else "."))
    elif backbone := next(timm_backbones(predictor.model), None):
        if config.pretrained:
            predictor = _with_pretrained(predictor, backbone, config.pretrained)
            notes.append(f"The backbone starts from the pretrained {backbone.name}.")
        else:
            config = replace(config, backbone_rate=wanted.backbone_rate or 1.0)
    notes += predictor.task.adapt(predictor.model, splits.train)
    config = fit_to_data(wanted, config, predictor.model, len(splits.train), saved_bytes)
    config = replace(config, options=predictor.options)
    if wanted.shift is None:  # a recipe's is for the sizes that it has in mind
        config = replace(config, shift=min(Recipe.of(config).shift, min(preprocessing.size) // 2))
    if (shift := Recipe.of(config).shift) >= min(preprocessing.size):
        raise ValueError(f"A shift of {shift} would blank these images. Keep it below {min(preprocessing.size)}.")
    checkpoint = Checkpoint(asdict(config), checksum, weights.describe(predictor), earlier_record=earlier.to_tensors())
    return Preparation(config, source, splits, predictor, checkpoint, notes)


def describe(prepared: Preparation) -> str:
    """What was found and inferred."""
    config, source, data, predictor, _, notes = prepared
    channels, height, width = data.train.image_shape
    counts = data.train.class_counts(len(data.classes)).tolist()
    unit = f", with their {data.train.annotations.unit}" if data.train.annotations else ""
    parameters = sum(parameter.numel() for parameter in predictor.model.parameters())
    colour = {1: "grey", 3: "colour"}.get(channels, f"with {channels} channels")
    sizes = some_of((f"{name} ({count:,})" for name, count in zip(data.classes, counts, strict=True)), 12)
    lines = [
        f"{source.name}: {len(data.classes)} classes, {height}x{width} {colour}; {len(data.train):,} images to train, "
        f"{len(data.validation or ()):,} to validate, {len(data.test or ()):,} to test",
        f"classes{unit}: {sizes}",
    ]
    if data.validation is None or not config.holdout:
        lines.append("No validation split chooses the epoch, so the last one is kept.")
    drawn = (split for split in ("validation", "test") if split not in source.splits and getattr(data, split))
    if held_out := " and ".join(drawn):
        pool = "the training images" if unit else "each training class"
        lines.append(f"Holding out {config.holdout:.0%} of {pool} for {held_out}.")
    if skipped := source.bad.skipped:
        lines.append(f"Skipped {len(skipped):,} bad files, which {SKIPPED_FILE} lists: {some_of(sorted(skipped), 5)}.")
    lines += [
        *notes,
        f"{config.model}, for {predictor.task.name}: {parameters:,} parameters; "
        f"{config.recipe} recipe, batch {config.batch_size}, {'with' if config.flip else 'no'} flips",
    ]
    return "\n".join(map(printable, lines))


def _new_predictor(
    config: TrainConfig, classes: tuple[str, ...], preprocessing: Preprocessing, record: TrainingRecord
) -> Predictor:
    options = resolve_options(config.model, config.options)
    with torch.random.fork_rng(devices=[]), within_memory(config.device):  # the caller's random state is not ours
        torch.default_generator.manual_seed(config.seed)
        model = create_model(config.model, len(classes), preprocessing.channels, preprocessing.size, **options)
    return Predictor(model, options, classes, preprocessing, record)


def _with_pretrained(predictor: Predictor, backbone: TimmBackbone, pretrained: bool | str) -> Predictor:
    """Load the backbone's weights, and standardize RGB images of a usual range as they expect."""
    backbone.load_pretrained(pretrained if isinstance(pretrained, str) else None)
    mean, std = backbone.levels
    if len(mean) != predictor.preprocessing.channels or predictor.preprocessing.window:
        return predictor
    return replace(predictor, preprocessing=replace(predictor.preprocessing, mean=mean, std=std))


def _fit_preprocessing(train: Split) -> Preprocessing:
    most = max(_LEAST_MEASURED_IMAGES, _MEASURED_VALUES // math.prod(train.image_shape))
    return Preprocessing.fit(train.images(train.spread(most)))
