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
# A run that started as a probe ends once this share of its epochs, and at least this many, have brought no gain.
_PATIENCE, _MIN_PATIENCE = 0.4, 3


class Trainer:
    """Takes `checkpoint` to the end of the run. The checkpoint is written first, and all other files follow from it."""

    def __init__(self, loop: Loop, predictor: Predictor, checkpoint: Checkpoint, folder: Path) -> None:
        self.loop = loop
        self.predictor = predictor
        self.checkpoint = checkpoint
        self.folder = folder
        self._recorded_metrics = list(predictor.task.metrics)[:2]
        self._deciding_metric = predictor.task.deciding_metric(loop.config)
        self._logs = Logs(folder, self._recorded_metrics)
        self._epoch_started = 0.0
        self._saved_at = time.monotonic()

    def fit(self, validation: Split | None, display: TrainingProgress, is_probe: bool = False) -> None:
        """With `is_probe`, the model as it is now is epoch 0, which later epochs must match to be kept."""
        loop, checkpoint = self.loop, self.checkpoint
        with closing(self._logs), closing(loop):
            if is_probe and validation is not None and loop.config.holdout:
                self._record_probe(validation, display)
            if checkpoint.best:  # the run may have stopped between two files
                loop.cluster.on_first(self._write_results)
            for epoch in loop.epochs():
                if self._has_stopped_gaining():
                    display.say(f"Validation has stopped gaining, so the run ends after epoch {epoch - 1}.")
                    break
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

    def _record_probe(self, validation: Split, display: TrainingProgress) -> None:
        metrics = evaluate_split(self.predictor, validation, self.loop.cluster)
        self.checkpoint.probe = metrics
        self.checkpoint.best = {"epoch": 0, "validation": metrics}
        self.loop.cluster.on_first(self._save)
        first, second = self._recorded_metrics
        title = self.predictor.task.metrics[second]
        display.say(f"epoch 0, the probe  validation {metrics[first]:.2%}  {title} {metrics[second]:.2%}")

    def _has_stopped_gaining(self) -> bool:
        """In both the deciding metric and the loss. The probe sets no mark, since the first epochs often dip."""
        history = self.checkpoint.history
        if not self.checkpoint.probe or not history:
            return False
        scores = [epoch[self._deciding_metric] for epoch in self._earlier_scores()]
        losses = [record.validation_loss or 0.0 for record in history]
        last_gain = 1 + max(scores.index(max(scores)), losses.index(min(losses)))
        epochs = self.loop.total_steps / self.loop.steps_per_epoch
        return len(history) - last_gain >= max(_MIN_PATIENCE, _PATIENCE * epochs)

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
        probe, key = self.checkpoint.probe, self._deciding_metric
        if probe and metrics[key] < probe[key]:
            return False
        return self.predictor.task.is_best(metrics, self._earlier_scores(), self.loop.config)

    def _earlier_scores(self) -> list[dict[str, float]]:
        first, second = self._recorded_metrics
        return [
            {first: record.first_score or 0.0, second: record.second_score or 0.0} for record in self.checkpoint.history
        ]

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
