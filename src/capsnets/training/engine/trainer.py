"""Running the epochs: validating, choosing one, and saving what a resumed run needs."""

import math
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from capsnets.data.splits import Split
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.training.engine.loop import Loop
from capsnets.training.engine.progress import TrainingProgress
from capsnets.training.evaluation import evaluate_split
from capsnets.training.storage.checkpoint import Checkpoint, EpochRecord
from capsnets.training.storage.logs import Logs

SECONDS_BETWEEN_CHECKPOINTS = 60.0


class Trainer:
    """Takes `checkpoint` to the end of the run. The checkpoint is written first, and all other files follow from it."""

    def __init__(self, loop: Loop, predictor: Predictor, checkpoint: Checkpoint, folder: Path) -> None:
        self.loop = loop
        self.predictor = predictor
        self.checkpoint = checkpoint
        self.folder = folder
        self._recorded_metrics = list(predictor.task.metrics)[:2]
        self._logs = Logs(folder, self._recorded_metrics)
        self._epoch_started = 0.0
        self._saved_at = time.monotonic()

    def fit(self, validation: Split | None, display: TrainingProgress) -> None:
        loop, checkpoint = self.loop, self.checkpoint
        with closing(self._logs), closing(loop):
            if checkpoint.history:  # the run may have stopped between two files
                loop.cluster.on_first(self._write_results)
            for epoch in loop.epochs():
                self._epoch_started = time.monotonic() - checkpoint.epoch_seconds
                try:
                    train_loss = loop.run_epoch(display.after_step, partial(loop.cluster.on_first, self._save_if_due))
                    metrics = self._validate(validation, epoch)
                except FloatingPointError as error:
                    message = f"{error} Try a lower learning rate."
                    if checkpoint.best:
                        message += f" The weights of epoch {checkpoint.best['epoch']} are kept in {self.folder}."
                    raise FloatingPointError(message) from None
                self._record(epoch, train_loss, metrics)
                loop.cluster.on_first(self._save)
                loop.cluster.on_first(self._write_results)
                display.after_epoch(checkpoint.history[-1])

    def _validate(self, validation: Split | None, epoch: int) -> dict[str, Any] | None:
        if validation is None:
            if not self._has_finite_weights():
                raise FloatingPointError(f"The weights are not finite after epoch {epoch}.")
            return None
        with self.loop.final_weights():
            metrics = evaluate_split(self.predictor, validation, self.loop.cluster)
        if not math.isfinite(metrics["loss"]):
            raise FloatingPointError(f"The validation loss is not finite after epoch {epoch}.")
        return metrics

    def _has_finite_weights(self) -> bool:
        return all(weight.isfinite().all() for weight in self.loop.model.parameters())

    def _record(self, epoch: int, train_loss: float, metrics: dict[str, Any] | None) -> None:
        checkpoint = self.checkpoint
        if metrics is None or not self.loop.config.holdout or self._is_best(metrics):
            checkpoint.best = {"epoch": epoch, "validation": metrics}
        scores = [None if metrics is None else metrics[name] or 0.0 for name in ("loss", *self._recorded_metrics)]
        checkpoint.history.append(
            EpochRecord._make((epoch, train_loss, *scores, time.monotonic() - self._epoch_started))
        )
        checkpoint.epoch_seconds = 0.0

    def _is_best(self, metrics: dict[str, Any]) -> bool:
        first, second = self._recorded_metrics
        earlier = [
            {first: record.first_score or 0.0, second: record.second_score or 0.0} for record in self.checkpoint.history
        ]
        return self.predictor.task.is_best(metrics, earlier, self.loop.config)

    def _save_if_due(self) -> None:
        # The last step's update has not been through a loss yet.
        is_due = time.monotonic() - self._saved_at >= SECONDS_BETWEEN_CHECKPOINTS
        if is_due and self._has_finite_weights():
            self.checkpoint.epoch_seconds = time.monotonic() - self._epoch_started
            self._save()

    def _save(self) -> None:
        self.checkpoint.loop = self.loop.state_dict()
        self.checkpoint.save(self.folder)
        self._saved_at = time.monotonic()

    def _write_results(self) -> None:
        if self.loop.steps_done == self.loop.steps_after(self.checkpoint.best["epoch"]):
            with self.loop.final_weights():
                weights.save(self.predictor, self.folder / weights.WEIGHTS_FILE)
        self._logs.write(self.checkpoint.history)
