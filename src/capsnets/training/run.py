"""A whole training run, from settings to a tested model."""

import json
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch

from capsnets.data.images.inputs import ImageInput
from capsnets.data.layouts.tasks import find_task
from capsnets.data.source import IN_PYTHON
from capsnets.data.splits import Split
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.models.registry import resolve_options
from capsnets.settings.config import TrainConfig
from capsnets.tasks.report import Tested
from capsnets.training.distributed.cluster import Cluster, launch
from capsnets.training.engine.fitting import Fitting
from capsnets.training.engine.loop import Loop
from capsnets.training.engine.objective import Objective, weigh_classes
from capsnets.training.engine.progress import TrainingProgress, make_console
from capsnets.training.evaluation import examine
from capsnets.training.runs.checkpoint import CHECKPOINT_FILE, Checkpoint, EpochRecord
from capsnets.training.runs.folder import METRICS_FILE, SKIPPED_FILE, check_unused, claim_folder
from capsnets.training.runs.report import write_report
from capsnets.training.runs.resuming import resumed_settings
from capsnets.training.setup.config_file import combine_settings
from capsnets.training.setup.fine_tuning import inherit_settings
from capsnets.training.setup.preparation import Preparation, describe, prepare
from capsnets.training.setup.recipes import Recipe, check_for_task, find_recipe
from capsnets.utils.files import write_atomically
from capsnets.utils.text import printable

_DEFAULT_MODELS = {"classification": TrainConfig.model, "segmentation": "pt_unet", "detection": "pt_yolo"}
_MODELS_ON_BACKBONES = {"classification": "capsule_head", "segmentation": "pt_deeplabv3plus"}


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever its folder's path can."""

    folder: Path
    config: TrainConfig
    metrics: dict[str, Any]
    """As in `metrics.json`: the chosen `epoch`, and its `validation` and `test` metrics, which may be `None`."""
    history: list[EpochRecord]
    predictor: Predictor

    @classmethod
    def open(cls, folder: Path, device: str) -> Self:
        checkpoint, metrics = Checkpoint.load(folder), json.loads((folder / METRICS_FILE).read_bytes())
        return cls(
            folder, TrainConfig(**checkpoint.settings), metrics, checkpoint.history, weights.load(folder, device)
        )

    def predict(self, images: ImageInput | Iterable[ImageInput], **options: Any) -> list[Any]:
        """See `Predictor.predict`."""
        return self.predictor.predict(images, **options)

    def __fspath__(self) -> str:
        return str(self.folder)


def train(
    *,
    data: Any = None,
    groups: Any = None,
    config: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train a model, choose an epoch on the validation split, and test that one.

    Args:
        data: a name or a path; a pair `(images, targets)` or a Dataset; or a dict of those two by split.
        groups: such as each image's patient, whose images then stay in one split. It is a sequence, a dict of
            sequences by split, or a dict from file names.
        config: a YAML file of settings, such as an earlier run's `config.yaml`.
        resume: go on with the run in `out`, or else with the latest under `runs/` that has these settings.
            If they describe a run that has not started, start it.
        progress: show a progress bar and a line per epoch on standard error.
        settings: any of `TrainConfig`'s, such as `model`, `out` and `epochs`. They override the file.
    """
    objects = None if isinstance(data, str | os.PathLike) else data
    given = combine_settings(config, settings | {"data": data if objects is None else IN_PYTHON})
    # Everything that is quick to check is checked before the data is read.
    TrainConfig.from_settings(given)
    backbone = given.pop("backbone", None)
    if backbone:
        given["options"] = given.get("options", {}) | {"backbone": backbone}
    if "weights" in given:
        given["weights"] = str(Path(given["weights"]).expanduser().resolve())
    resumed = resumed_settings(given) if resume else None
    if resumed is None and "weights" in given:
        given = inherit_settings(given, weights.load(given["weights"], "cpu"))
    elif resumed is None and "model" not in given:
        task = find_task(given.get("data", TrainConfig.data) if objects is None else objects, given.get("masks"))
        given["model"] = (_MODELS_ON_BACKBONES if backbone else {}).get(task, _DEFAULT_MODELS[task])
    wanted = TrainConfig.from_settings(resumed or given)
    find_recipe(wanted.model, wanted.recipe)
    check_for_task(wanted)
    resolve_options(wanted.model, wanted.options)
    work = partial(_train, wanted, wanted.data if objects is None else objects, groups, resumed is not None, progress)
    return Run.open(launch(work, wanted.device, wanted.devices), wanted.device)


def _train(wanted: TrainConfig, data: Any, groups: Any, resuming: bool, progress: bool, cluster: Cluster) -> Path:
    """What each process does. Only the first writes."""
    out = None if wanted.out is None else Path(wanted.out).expanduser()
    if out and not resuming:
        cluster.on_first(partial(check_unused, out))
    saved = Checkpoint.load(out) if out and resuming and (out / CHECKPOINT_FILE).exists() else None
    prepared = prepare(wanted, data, saved, groups, make_console(progress and not cluster.rank).print)
    if out and resuming and (out / METRICS_FILE).exists():  # now that its data is known to be the same
        return out
    config, source, splits, predictor, checkpoint, _ = prepared
    loop = make_loop(prepared, cluster)
    if checkpoint.loop:
        loop.load_state_dict(checkpoint.loop)

    # These depend on the data, so they are stored as they were asked for: the config may be used on other data.
    claim = claim_folder(
        replace(config, flip=wanted.flip, background=wanted.background, devices=None), source.name, resuming
    )
    with ExitStack() as stack:
        folder = cluster.on_first(partial(stack.enter_context, claim))
        if source.bad.skipped:
            lines = "".join(
                f"{printable(name)}\t{printable(why)}\n" for name, why in sorted(source.bad.skipped.items())
            )
            cluster.on_first(partial(write_atomically, folder / SKIPPED_FILE, lines.encode()))
        stack.enter_context(own_random_state(cluster.device))
        second_title = list(predictor.task.scores.values())[1]
        with TrainingProgress(
            loop.recipe.epochs, loop.total_steps, loop.steps_done, second_title, progress and not cluster.rank
        ) as display:
            where = f"{cluster.size} {cluster.device.type} processes" if cluster.size > 1 else cluster.device
            display.say(f"{describe(prepared)}, on {where}")
            if loop.steps_done:
                display.say(f"Resuming after step {loop.steps_done:,} of {loop.total_steps:,}.")
            Fitting(loop, predictor, checkpoint, folder).run(splits.validation, display)
        _test(folder, splits.test, checkpoint, cluster)
    return folder


def make_loop(prepared: Preparation, cluster: Cluster) -> Loop:
    config, _, splits, predictor, *_ = prepared
    counts = splits.train.class_counts(len(splits.classes))
    class_weights = weigh_classes(config.class_weights, splits.classes, counts).to(cluster.device)
    bfloat16 = _wants_bfloat16(config, cluster.device)
    objective = Objective(predictor.model, predictor.preprocessing, Recipe.of(config), class_weights, bfloat16)
    return Loop(
        objective,
        splits.train,
        config.seed,
        cluster,
        lambda: weights.rebuild(prepared.checkpoint.description).model,
        config.gpu_kernels,
    )


def _test(folder: Path, test: Split | None, checkpoint: Checkpoint, cluster: Cluster) -> None:
    chosen = weights.load(folder, str(cluster.device))
    tested = None if test is None else Tested(chosen, test, examine(chosen, test, cluster))
    metrics = checkpoint.best | {"test": tested and chosen.task.summarize(tested.findings, chosen.classes)}
    cluster.on_first(partial(write_report, folder, checkpoint, metrics, chosen, tested))
    # Last, since it marks the run as finished.
    cluster.on_first(partial(write_atomically, folder / METRICS_FILE, f"{json.dumps(metrics, indent=2)}\n".encode()))


def own_random_state(device: torch.device) -> Any:
    """The loop seeds dropout, but the caller's random numbers are not ours to change."""
    return (
        torch.random.fork_rng([]) if device.type == "cpu" else torch.random.fork_rng([device], device_type=device.type)
    )


def _wants_bfloat16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision == "auto":  # the CPU kernels are float32
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return config.precision == "bfloat16"
