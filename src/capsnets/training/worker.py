"""What each process of a run does. Only the first writes files."""

import json
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from torch import nn

from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.models.parts.timm_backbone import timm_backbones
from capsnets.ops.cpu.host import HAS_BFLOAT16
from capsnets.settings.duration import to_seconds
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.engine.loop import Loop
from capsnets.training.engine.objective import Objective, make_class_weights
from capsnets.training.engine.probing import start_as_probe
from capsnets.training.engine.progress import TrainingProgress
from capsnets.training.engine.time_limit import TimeLimit
from capsnets.training.engine.trainer import Trainer
from capsnets.training.evaluation import evaluate_batches, evaluate_split, report_inputs
from capsnets.training.setup.overview import overview
from capsnets.training.setup.preparation import Preparation, prepare, settings_to_store
from capsnets.training.setup.request import LossFunction, Request
from capsnets.training.setup.teacher import frozen_teacher
from capsnets.training.storage.checkpoint import CHECKPOINT_FILE, Checkpoint
from capsnets.training.storage.folder import METRICS_FILE, SKIPPED_FILE, check_unused, claim_folder
from capsnets.training.storage.report import write_report
from capsnets.utils.console import make_console
from capsnets.utils.files import write_atomically
from capsnets.utils.modules import fork_random_state
from capsnets.utils.text import printable

_NEARLY_DONE = 0.8


def train_in_process(request: Request, progress: bool, started: float, cluster: Cluster) -> Path:
    """Train and test, and return the run's folder. A time limit counts from `started`."""
    shows_progress = progress and cluster.rank == 0
    if cluster.size > 1 and request.info.module is not None:
        _unshare_memory(request.info.module)
    out = Path(request.given["out"]).expanduser() if "out" in request.given else None
    if out and not request.resuming:
        cluster.on_first(partial(check_unused, out))
    saved = Checkpoint.load(out) if out and request.resuming and (out / CHECKPOINT_FILE).exists() else None
    say = make_console(shows_progress).print
    prepared = prepare(request, saved, cluster, say)
    if out and request.resuming and (out / METRICS_FILE).exists():  # now that its data is known to be the same
        return out
    config, source, splits, predictor, checkpoint, _, _, needs_probe, _ = prepared
    teacher = None if request.teacher is None else frozen_teacher(request.teacher, predictor, cluster.device)
    objective = _make_objective(prepared, cluster, request.loss_function, teacher)
    limit = None
    if config.time_limit is not None:
        limit = TimeLimit(to_seconds(config.time_limit), started, may_lengthen="epochs" not in request.given)

    if limit and limit.may_lengthen:
        checkpoint.settings["epochs"] = None
    claim = claim_folder(settings_to_store(request, config), source.name, request.resuming)
    with ExitStack() as stack:
        folder = cluster.on_first(partial(stack.enter_context, claim))
        if source.bad.skipped:
            cluster.on_first(partial(_write_skipped, folder, source.bad.skipped))
        stack.enter_context(fork_random_state(cluster.device))
        where = f"{cluster.size} {cluster.device.type} processes" if cluster.size > 1 else cluster.device
        say(f"{overview(prepared)}, on {where}")
        if needs_probe:
            say(start_as_probe(objective, splits.train, splits.validation, cluster))
        if config.backbone_rate == 0 or _fine_tunes_probe(prepared):
            for backbone in timm_backbones(predictor.model):
                stack.enter_context(backbone.frozen(weights=config.backbone_rate == 0))
        loop = Loop(objective, splits.train, cluster, limit)
        if checkpoint.loop:
            loop.load_state_dict(checkpoint.loop)
        second_title = list(predictor.task.metrics.values())[1]
        with TrainingProgress(loop, second_title, shows_progress) as display:
            if loop.steps_done:
                display.say(f"Resuming after step {loop.steps_done:,} of {loop.total_steps:,}.")
            elif teacher and splits.validation and progress:  # a low score shows that it expects other inputs
                name, title = next(iter(predictor.task.metrics.items()))
                score = evaluate_split(teacher, splits.validation, cluster)[name] or 0.0
                display.say(f"The teacher's validation {title} is {score:.2%}.")
            if limit:
                limit.time_evaluation(predictor, splits, cluster)
            Trainer(loop, predictor, checkpoint, folder).fit(splits.validation, display, needs_probe)
            if limit and loop.steps_done == loop.total_steps and loop.timeline.share_done < _NEARLY_DONE:
                display.say("The run's time ended before its schedule did. Give it a longer time limit.")
        _test_and_report(folder, prepared, cluster)
    return folder


def make_loop(prepared: Preparation, cluster: Cluster, loss_function: LossFunction | None = None) -> Loop:
    return Loop(_make_objective(prepared, cluster, loss_function), prepared.splits.train, cluster)


def _make_objective(
    prepared: Preparation, cluster: Cluster, loss_function: LossFunction | None, teacher: Predictor | None = None
) -> Objective:
    config, splits = prepared.config, prepared.splits
    counts = splits.train.class_counts(len(splits.classes))
    class_weights = make_class_weights(config.class_weights, splits.classes, counts).to(cluster.device)
    bfloat16 = _uses_bfloat16(prepared, cluster.device)
    return Objective(prepared.predictor, config, class_weights, bfloat16, loss_function, teacher)


def _fine_tunes_probe(prepared: Preparation) -> bool:
    """Whether the model has a probe's head on a trained backbone. A resumed run gives the same answer."""
    config, predictor = prepared.config, prepared.predictor
    is_trained = bool(config.weights) or (bool(config.pretrained) and prepared.info.module is None)
    return is_trained and predictor.task.has_probe(predictor.model)


def _unshare_memory(module: nn.Module) -> None:
    """Spawned processes get a module's tensors in shared memory, where each would apply its step to all."""
    for tensor in chain(module.parameters(), module.buffers()):
        if not nn.parameter.is_lazy(tensor):
            tensor.data = tensor.data.clone()


def _uses_bfloat16(prepared: Preparation, device: torch.device) -> bool:
    if prepared.config.precision != "auto":
        return prepared.config.precision == "bfloat16"
    if device.type == "cpu":  # the CPU kernels are float32, but a probe's head is a tiny share of the work
        return HAS_BFLOAT16 and _fine_tunes_probe(prepared)
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def _write_skipped(folder: Path, skipped: dict[str, str]) -> None:
    lines = (f"{printable(name)}\t{printable(reason)}\n" for name, reason in sorted(skipped.items()))
    write_atomically(folder / SKIPPED_FILE, "".join(lines).encode())


def _test_and_report(folder: Path, prepared: Preparation, cluster: Cluster) -> None:
    """Calibrate the chosen epoch on the validation split, and measure it on both splits."""
    checkpoint, validation, test = prepared.checkpoint, prepared.splits.validation, prepared.splits.test
    chosen = weights.load(folder, str(cluster.device), model=prepared.info)
    metrics, tested = checkpoint.best | {"test": None}, None
    if validation is not None:
        batches = evaluate_batches(chosen, validation, cluster)
        task = prepared.predictor.task  # that of the weights is calibrated already if the run stopped here before
        if calibration := task.calibrate(batches, chosen.classes, prepared.config):
            chosen = replace(chosen, task=task.replace(calibration=calibration))
            cluster.on_first(partial(weights.save, chosen, folder / weights.WEIGHTS_FILE))
        metrics["validation"] = chosen.task.measure(batches, chosen.classes, validation.groups())
    if test is not None:
        batches = evaluate_batches(chosen, test, cluster)
        metrics["test"] = chosen.task.measure(batches, chosen.classes, test.groups())
        tested = report_inputs(chosen, test, batches)
    cluster.on_first(partial(write_report, folder, checkpoint, metrics, chosen, tested))
    # Last, since it marks the run as finished.
    cluster.on_first(partial(write_atomically, folder / METRICS_FILE, f"{json.dumps(metrics, indent=2)}\n".encode()))
