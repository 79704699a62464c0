"""From settings to the data, the model and the state that a run starts or goes on with."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from capsnets.data.images.image_format import FULL_WHITE, ImageFormat
from capsnets.data.images.preprocessing import Preprocessing
from capsnets.data.images.survey import describe_levels
from capsnets.data.loading import LoadOptions, TrainingData, load_training_data
from capsnets.data.source import Source, open_source
from capsnets.data.splits import Split
from capsnets.data.splitting import format_1
from capsnets.data.splitting.holdout import divide, with_test_split
from capsnets.data.splitting.pooling import with_validation_pooled
from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.models import ModelInfo, Network
from capsnets.models.parts.timm_backbone import TimmBackbone, timm_backbones
from capsnets.ops.checks import as_pair
from capsnets.settings import TrainConfig
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.setup.fine_tuning import copy_weights
from capsnets.training.setup.fold_data import FoldData, load_fold_data
from capsnets.training.setup.memory import check_step_fits, within_memory
from capsnets.training.setup.model_choice import choose_model, with_choice
from capsnets.training.setup.recipes import apply_recipe
from capsnets.training.setup.request import Request
from capsnets.training.setup.sizing import fit_to_data
from capsnets.training.setup.trial import try_model
from capsnets.training.storage.checkpoint import Checkpoint
from capsnets.utils.text import some_of

# The mean and the deviation are measured on this many values of the training images, but on no fewer images than this.
_MEASURED_VALUES, _LEAST_MEASURED_IMAGES = 2**28, 64


class Preparation(NamedTuple):
    config: TrainConfig
    """All filled in."""
    source: Source
    splits: TrainingData
    predictor: Predictor
    checkpoint: Checkpoint
    notes: list[str]
    info: ModelInfo
    needs_probe: bool = False
    """Whether the head is still to be fitted as a linear probe."""
    fold_data: FoldData | None = None
    """In a fold of a cross-validation, the data of all folds."""


def prepare(
    request: Request, checkpoint: Checkpoint | None, cluster: Cluster, say: Callable[[str], object] = lambda _: None
) -> Preparation:
    """Read the data and build the model.

    Args:
        checkpoint: that of the run to go on with, or `None` for a new run.
        cluster: its first process chooses the model for all.
        say: is given the messages that should not wait for the result.
    """
    return _resume(request, checkpoint) if checkpoint else _start(request, cluster, say)


def settings_to_store(request: Request, config: TrainConfig) -> dict[str, Any]:
    """What `config.yaml` holds of the filled-in `config`.

    It may be used elsewhere, so the settings that depend on the data or the machine stay as they were given.
    """
    as_given = ["flip", "background"] if config.time_limit is None else ["flip", "background", "epochs"]
    return config.to_dict() | {name: request.given.get(name) for name in as_given} | {"devices": None}


def _open(request: Request, settings: TrainConfig) -> Source:
    if request.fold_data:
        return request.fold_data.as_given
    return open_source(request.data, request.task.reader, settings, request.groups)


def _arrange_splits(as_given: Source, config: TrainConfig) -> Source:
    source = with_test_split(as_given)
    return with_validation_pooled(source) if config.folds else source


def _load(
    request: Request,
    as_given: Source,
    config: TrainConfig,
    loading: LoadOptions,
    earlier: TrainingRecord,
    before_decoding: Callable[[ImageFormat, int], object] = lambda *_: None,
) -> tuple[TrainingData, FoldData | None]:
    """The run's splits and, if it is a fold, the data of all folds."""
    source = _arrange_splits(as_given, config)
    if config.fold is None:
        divide_source = partial(divide, earlier=earlier)
        return load_training_data(source, config.holdout, loading, divide_source, before_decoding), None
    data = request.fold_data or load_fold_data(as_given, source, config, loading, earlier, before_decoding)
    if not np.array_equal(data.earlier.seen, earlier.seen):
        raise ValueError("The weights or the teacher have changed since the first fold started. Start a new run.")
    return data.splits_of(config.fold), data


def _configure(request: Request, source: Source) -> tuple[TrainConfig, LoadOptions]:
    """The config with the recipe for this data, and how to load its images."""
    task, asked = request.task, request.config
    config = replace(
        apply_recipe(task, request.given, source.named),
        data=source.location,
        masks=asked.masks and str(Path(asked.masks).expanduser().resolve()),
        background=source.has_background if "background" in task.settings else None,
    )
    loading = LoadOptions(
        size=None if config.image_size is None else as_pair("train", "image_size", config.image_size),
        window=((config.window[0], config.window[1]),) if config.window else None,
        cache_gib=config.cache_gib,
        workers=config.workers,
        max_side=config.max_side,
        letterbox=task.letterbox,
        patch_size=config.patch_size,
    )
    return config, loading


def _resume(request: Request, checkpoint: Checkpoint) -> Preparation:
    predictor = weights.rebuild(checkpoint.description, request.info)
    if not request.info.is_builtin:
        try_model(predictor, request.info)
    is_format_1 = isinstance(predictor.record, format_1.Format1Record)
    asked = replace(request.config, **format_1.DATA_SETTINGS) if is_format_1 else request.config
    source = _open(request, asked)
    fold_data = None
    config, loading = _configure(request, source)
    loading = loading._replace(image_format=predictor.preprocessing.image_format)
    if is_format_1:
        splits = load_training_data(source, config.holdout, loading, format_1.divide)
        splits = splits._replace(train=splits.train.at_most(config.max_images))
        checksum = format_1.checksum(splits)
    else:
        earlier = TrainingRecord.from_tensors(checkpoint.earlier_record)
        splits, fold_data = _load(request, source, config, loading, earlier)
        source = _arrange_splits(source, config)
        checksum = splits.checksum()
        predictor = replace(predictor, record=splits.record(earlier))
        splits = splits.with_training_samples(config.max_images, loading)
    if checksum != checkpoint.data_checksum:
        raise ValueError(
            f"{source.location} is not the data that the run in {config.out} started on, or has changed since. "
            "Give that data, with any groups, or give the run as the weights of a new one."
        )
    notes = [*source.notes, *splits.notes]
    return Preparation(config, source, splits, predictor, checkpoint, notes, request.info, fold_data=fold_data)


def _start(request: Request, cluster: Cluster, say: Callable[[str], object]) -> Preparation:
    as_given = _open(request, request.config)
    source = _arrange_splits(as_given, request.config)
    notes = list(source.notes)
    if request.chooses_model and "train" in source.splits:
        choice = cluster.on_first(partial(choose_model, request, source, cluster.size))
        request = with_choice(request, choice)
        notes.append(f"Chose {choice.model}, as {choice.reason}; --model names another.")
    given, info = request.given, request.info
    base = weights.load(given["weights"], "cpu", model=info.without_side_effects()) if "weights" in given else None
    config, loading = _configure(request, source)
    predecessors = [network for network in (base, request.teacher) if isinstance(network, Predictor)]
    earlier, is_complete = _seen_by(predecessors, as_given)
    if not is_complete and (config.folds or (config.holdout and "test" not in source.splits)):
        notes.append(f"{format_1.NO_RECORD} Any of them among these may be tested on.")
    origin = predecessors[0] if predecessors else None
    if origin:
        loading = _inherit_loading(loading, origin.preprocessing, keeps_size="max_side" not in given)
        if loading.size and not config.patch_size:  # so that the stored config repeats the run
            config = replace(config, image_size=config.image_size or list(loading.size))  # type: ignore[arg-type]
    elif isinstance(info.module, Network):
        problem = info.module.problem
        loading = loading._replace(size=loading.size or problem.image_size, channels=problem.in_channels)

    saved_bytes = None

    def check_memory(image_format: ImageFormat, classes: int) -> None:
        nonlocal saved_bytes
        saved_bytes = check_step_fits(info, config, given.get("batch_size"), image_format, classes, say)

    splits, fold_data = _load(request, as_given, config, loading, earlier, check_memory)
    checksum = splits.checksum()
    record = splits.record(earlier)
    splits = splits.with_training_samples(config.max_images, loading)
    has_base_scale = splits.image_format.window in (None, loading.inherited_window)
    preprocessing = origin.preprocessing if origin and has_base_scale else _fit_preprocessing(splits.train)
    preprocessing = preprocessing.with_format(splits.image_format)
    notes += [*splits.notes, *describe_levels(splits.image_format)]

    # A user's builder may draw tensors that it does not store, and the fine-tuned weights depend on those.
    seed = base.seed if base and base.seed is not None and not info.is_builtin else config.seed
    predictor = _new_predictor(request, replace(config, seed=seed), splits.classes, preprocessing, record)
    backbone = next(timm_backbones(predictor.model), None)
    has_new_head = False  # on a backbone that is trained
    if base:
        has_new_head = base.classes != predictor.classes
        fresh = copy_weights(base, predictor, info)
        notes.append(f"Starting from {config.weights}" + (f", with new {some_of(fresh)}." if fresh else "."))
    elif backbone and info.module is None:  # a given module keeps the weights that it has
        if config.pretrained:
            has_new_head = True
            predictor = _with_pretrained(predictor, backbone, config.pretrained)
            notes.append(f"The backbone starts from the pretrained {backbone.name}.")
        else:
            config = replace(config, backbone_rate=given.get("backbone_rate", 1.0))
    notes += request.task.prepare_model(predictor.model, splits.train)
    config = fit_to_data(config, given.keys(), predictor.model, len(splits.train), saved_bytes)
    needs_probe = has_new_head and request.task.has_probe(predictor.model)
    if needs_probe and config.backbone_rate == 0 and config.time_limit is None:  # the head has little left to learn
        config = replace(config, epochs=given.get("epochs", 1))
    config = replace(config, options=predictor.options)
    checkpoint = Checkpoint(
        config.to_dict(), checksum, weights.describe(predictor), earlier_record=earlier.to_tensors()
    )
    return Preparation(config, source, splits, predictor, checkpoint, notes, info, needs_probe, fold_data)


def _seen_by(networks: list[Predictor], source: Source) -> tuple[TrainingRecord, bool]:
    """The images that a fine-tuned model and a teacher have seen, and whether all of those are known."""
    records = [
        network.record
        if isinstance(network.record, TrainingRecord)
        else format_1.recover_record(source, network.record)
        for network in networks
    ]
    seen, *others = [record for record in records if record is not None] or [TrainingRecord()]
    for record in others:
        seen = seen.after_run(
            record.trained, np.concatenate([record.validated, record.validated_earlier]), record.held_out
        )
    return seen, all(record is not None for record in records)


def _inherit_loading(loading: LoadOptions, base: Preprocessing, keeps_size: bool) -> LoadOptions:
    """Read the images as those of the fine-tuned model were, where the user has not said otherwise."""
    window = base.window
    if window is None and base.white != FULL_WHITE:
        window = ((0.0, float(base.white)),)
    size = loading.size or (base.size if keeps_size else None)
    return loading._replace(size=size, channels=base.channels, inherited_window=window)


def _new_predictor(
    request: Request,
    config: TrainConfig,
    classes: tuple[str, ...],
    preprocessing: Preprocessing,
    record: TrainingRecord,
) -> Predictor:
    options = request.info.resolve_options(config.options)
    with torch.random.fork_rng(devices=[]), within_memory(config.device):  # the caller's random state is not ours
        torch.default_generator.manual_seed(config.seed)
        model = request.info.create(len(classes), preprocessing.channels, preprocessing.size, options).cpu()
        predictor = Predictor(model, request.task, options, classes, preprocessing, record, config.seed)
        if not request.info.is_builtin:
            try_model(predictor, request.info)
    return predictor


def _with_pretrained(predictor: Predictor, backbone: TimmBackbone, pretrained: bool | str) -> Predictor:
    """Load the backbone's weights, and standardize RGB images of a usual range as they expect."""
    backbone.load_pretrained(pretrained if isinstance(pretrained, str) else None)
    mean, std = backbone.mean_and_std
    if len(mean) != predictor.preprocessing.channels or predictor.preprocessing.window:
        return predictor
    return replace(predictor, preprocessing=replace(predictor.preprocessing, mean=mean, std=std))


def _fit_preprocessing(train: Split) -> Preprocessing:
    most = max(_LEAST_MEASURED_IMAGES, _MEASURED_VALUES // math.prod(train.image_shape))
    return Preprocessing.fit(train.images(train.evenly_spaced_batches(most)))
