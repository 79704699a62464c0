"""What each process of a run does. Only the first writes files."""

import json
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from torch import nn

from capsnets.data.splits import Split
from capsnets.deploy import weights
from capsnets.models import ModelInfo
from capsnets.settings import TrainConfig
from capsnets.tasks.report import ReportInputs
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.engine.loop import Loop
from capsnets.training.engine.objective import Objective, make_class_weights
from capsnets.training.engine.progress import TrainingProgress
from capsnets.training.engine.trainer import Trainer
from capsnets.training.evaluation import evaluate_batches
from capsnets.training.setup.overview import overview
from capsnets.training.setup.preparation import Preparation, prepare
from capsnets.training.setup.request import LossFunction, Request
from capsnets.training.storage.checkpoint import CHECKPOINT_FILE, Checkpoint
from capsnets.training.storage.folder import METRICS_FILE, SKIPPED_FILE, check_unused, claim_folder
from capsnets.training.storage.report import write_report
from capsnets.utils.console import make_console
from capsnets.utils.files import write_atomically
from capsnets.utils.modules import fork_random_state
from capsnets.utils.text import printable


def train_in_process(request: Request, progress: bool, cluster: Cluster) -> Path:
    """Train and test, and return the run's folder."""
    shows_progress = progress and cluster.rank == 0
    if cluster.size > 1 and request.info.module is not None:
        _unshare_memory(request.info.module)
    out = Path(request.given["out"]).expanduser() if "out" in request.given else None
    if out and not request.resuming:
        cluster.on_first(partial(check_unused, out))
    saved = Checkpoint.load(out) if out and request.resuming and (out / CHECKPOINT_FILE).exists() else None
    prepared = prepare(request, saved, cluster, make_console(shows_progress).print)
    if out and request.resuming and (out / METRICS_FILE).exists():  # now that its data is known to be the same
        return out
    config, source, splits, predictor, checkpoint, _, info = prepared
    loop = make_loop(prepared, cluster, request.loss_function)
    if checkpoint.loop:
        loop.load_state_dict(checkpoint.loop)

    # These depend on the data or the machine, so they are stored as they were given: the config may be used elsewhere.
    as_given = {"flip": request.given.get("flip"), "background": request.given.get("background"), "devices": None}
    claim = claim_folder(config.to_dict() | as_given, source.name, request.resuming)
    with ExitStack() as stack:
        folder = cluster.on_first(partial(stack.enter_context, claim))
        if source.bad.skipped:
            cluster.on_first(partial(_write_skipped, folder, source.bad.skipped))
        stack.enter_context(fork_random_state(cluster.device))
        second_title = list(predictor.task.metrics.values())[1]
        with TrainingProgress(
            config.epochs, loop.total_steps, loop.steps_done, second_title, shows_progress
        ) as display:
            where = f"{cluster.size} {cluster.device.type} processes" if cluster.size > 1 else cluster.device
            display.say(f"{overview(prepared)}, on {where}")
            if loop.steps_done:
                display.say(f"Resuming after step {loop.steps_done:,} of {loop.total_steps:,}.")
            Trainer(loop, predictor, checkpoint, folder).fit(splits.validation, display)
        _test_and_report(folder, info, splits.test, checkpoint, cluster)
    return folder


def make_loop(prepared: Preparation, cluster: Cluster, loss_function: LossFunction | None = None) -> Loop:
    config, splits = prepared.config, prepared.splits
    counts = splits.train.class_counts(len(splits.classes))
    class_weights = make_class_weights(config.class_weights, splits.classes, counts).to(cluster.device)
    bfloat16 = _uses_bfloat16(config, cluster.device)
    return Loop(Objective(prepared.predictor, config, class_weights, bfloat16, loss_function), splits.train, cluster)


def _unshare_memory(module: nn.Module) -> None:
    """Spawned processes get a module's tensors in shared memory, where each would apply its step to all."""
    for tensor in chain(module.parameters(), module.buffers()):
        if not nn.parameter.is_lazy(tensor):
            tensor.data = tensor.data.clone()


def _uses_bfloat16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision == "auto":  # the CPU kernels are float32
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return config.precision == "bfloat16"


def _write_skipped(folder: Path, skipped: dict[str, str]) -> None:
    lines = (f"{printable(name)}\t{printable(reason)}\n" for name, reason in sorted(skipped.items()))
    write_atomically(folder / SKIPPED_FILE, "".join(lines).encode())


def _test_and_report(
    folder: Path, info: ModelInfo, test: Split | None, checkpoint: Checkpoint, cluster: Cluster
) -> None:
    chosen = weights.load(folder, str(cluster.device), model=info)
    metrics, tested = checkpoint.best | {"test": None}, None
    if test is not None:
        batches = evaluate_batches(chosen, test, cluster)
        metrics["test"] = chosen.task.compute_metrics(batches, chosen.classes)
        tested = ReportInputs(test, batches, chosen.classes, chosen.preprocessing.image_format, chosen.predict)
    cluster.on_first(partial(write_report, folder, checkpoint, metrics, chosen, tested))
    # Last, since it marks the run as finished.
    cluster.on_first(partial(write_atomically, folder / METRICS_FILE, f"{json.dumps(metrics, indent=2)}\n".encode()))
