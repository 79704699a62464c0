"""A whole training run, from settings to a tested model."""

import math
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from capsnets.data.holdout import Holdout
from capsnets.data.inputs import ImageInput
from capsnets.data.preprocessing import Preprocessing
from capsnets.data.source import open_source
from capsnets.data.splits import Split, TrainingData, load_training_data
from capsnets.deploy import weights
from capsnets.deploy.devices import choose_device
from capsnets.deploy.predictor import Predictor
from capsnets.models.registry import create_model, resolve_options
from capsnets.ops.checks import as_pair
from capsnets.tasks.classification import Prediction
from capsnets.training import run_folder
from capsnets.training.config import TrainConfig
from capsnets.training.config_file import combine_settings
from capsnets.training.evaluation import measure
from capsnets.training.loop import Loop
from capsnets.training.progress import TrainingProgress
from capsnets.training.recipes import Recipe, apply_recipe, find_recipe
from capsnets.training.run_folder import EpochRecord
from capsnets.training.sizing import fit_to_data


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever its folder's path can."""

    folder: Path
    config: TrainConfig
    metrics: dict[str, Any]
    """As in `metrics.json`: the chosen `epoch`, and its `validation` and `test` metrics."""
    history: list[EpochRecord]
    predictor: Predictor

    def predict(self, images: ImageInput | Iterable[ImageInput]) -> list[Prediction]:
        """See `Predictor.predict`."""
        return self.predictor.predict(images)

    def __fspath__(self) -> str:
        return str(self.folder)


def train(*, config: str | os.PathLike[str] | None = None, progress: bool = True, **settings: Any) -> Run:
    """Train a model, choose an epoch on the validation split, and test that one.

    Args:
        config: a YAML file of settings, such as an earlier run's `config.yaml`.
        progress: show a progress bar and a line per epoch on standard error.
        settings: any of `TrainConfig`'s, such as `model`, `data`, `out` and `epochs`. They override the file.
    """
    wanted = combine_settings(config, settings)
    # Everything that is quick to check is checked before the data is read.
    find_recipe(wanted.model, wanted.recipe)
    resolve_options(wanted.model, wanted.options)
    device = choose_device(wanted.device)
    size = None if wanted.image_size is None else as_pair("train", "image_size", wanted.image_size)
    if wanted.out is not None:
        run_folder.check_unused(wanted.out)

    source = open_source(wanted.data)
    data = load_training_data(source, wanted.holdout, size)
    full = apply_recipe(wanted, source.named)
    predictor = _new_predictor(full, data, Holdout.of(source.splits["train"], wanted.holdout))
    full = fit_to_data(wanted, full, predictor.model, len(data.train.labels))
    full = replace(full, data=source.location, options=predictor.options)
    recipe, bfloat16 = Recipe.of(full), _wants_bfloat16(full, device)
    if recipe.shift >= min(predictor.preprocessing.size):
        raise ValueError(
            f"A shift of {recipe.shift} would blank these images. Keep it below {min(predictor.preprocessing.size)}."
        )
    loop = Loop(predictor.model.to(device), data.train.to(device), predictor.preprocessing, recipe, full.seed, bfloat16)

    # Mirroring depends on the data, so it is stored as it was asked for: the config may be used on other data.
    with (
        run_folder.new_run_folder(replace(full, flip=wanted.flip), source.name) as folder,
        TrainingProgress(recipe.epochs, loop.total_steps, progress) as display,
    ):
        display.say(_describe(full, source.name, data, predictor, device))
        history, metrics = _fit(loop, predictor, data.validation.to(device), folder, display)
    chosen = weights.load(folder, full.device)
    metrics["test"] = measure(chosen, data.test)
    run_folder.write_metrics(folder, metrics)
    return Run(folder, full, metrics, history, chosen)


def _new_predictor(config: TrainConfig, data: TrainingData, holdout: Holdout) -> Predictor:
    preprocessing, options = Preprocessing.fit(data.train.images), resolve_options(config.model, config.options)
    with torch.random.fork_rng(devices=[]):  # the caller's random state is not ours to reseed
        torch.default_generator.manual_seed(config.seed)
        model = create_model(config.model, len(data.classes), preprocessing.channels, preprocessing.size, **options)
    return Predictor(model, options, data.classes, preprocessing, holdout)


def _wants_bfloat16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision == "auto":  # the CPU kernels are float32
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return config.precision == "bfloat16"


def _fit(
    loop: Loop, predictor: Predictor, validation: Split, folder: Path, display: TrainingProgress
) -> tuple[list[EpochRecord], dict[str, Any]]:
    """Run all epochs, saving each that is as good as any before. Returns the history and the last saved's metrics."""
    history: list[EpochRecord] = []
    best: dict[str, Any] = {}
    for epoch in range(1, loop.recipe.epochs + 1):
        started = time.perf_counter()
        try:
            train_loss = loop.run_epoch(display.after_step)
            metrics = measure(predictor, validation)
            if not math.isfinite(metrics["loss"]):
                raise FloatingPointError(f"The validation loss is not finite after epoch {epoch}.")
        except FloatingPointError as error:
            kept = f" The weights of epoch {best['epoch']} are kept in {folder}." if best else ""
            raise FloatingPointError(f"{error} Try a lower learning rate.{kept}") from None
        if is_as_good(metrics, [record.validation_accuracy for record in history]):
            best = {"epoch": epoch, "validation": metrics}
            weights.save(predictor, folder / weights.WEIGHTS_FILE)
        history.append(
            EpochRecord(epoch, train_loss, metrics["loss"], metrics["accuracy"], time.perf_counter() - started)
        )
        run_folder.write_history(folder, history)
        display.after_epoch(history[-1])
    return history, best


def is_as_good(metrics: dict[str, Any], earlier_accuracies: list[float]) -> bool:
    """Whether the accuracy is within one standard error of the best so far.

    A lead of a few images is noise, and should not beat an epoch that has trained and annealed for longer.
    """
    top = max(earlier_accuracies, default=0.0)
    return metrics["accuracy"] >= top - math.sqrt(top * (1 - top) / metrics["count"])


def _describe(
    config: TrainConfig, data_name: str, data: TrainingData, predictor: Predictor, device: torch.device
) -> str:
    _, channels, height, width = data.train.images.shape
    parameters = sum(parameter.numel() for parameter in predictor.model.parameters())
    return (
        f"{data_name}: {len(data.classes)} classes, {height}x{width} {'grey' if channels == 1 else 'colour'}; "
        f"{len(data.train.labels):,} images to train, {len(data.validation.labels):,} to validate, "
        f"{len(data.test.labels):,} to test\n"
        f"{config.model}: {parameters:,} parameters; "
        f"{config.recipe} recipe, batch {config.batch_size}, {'with' if config.flip else 'no'} flips, on {device}"
    )
