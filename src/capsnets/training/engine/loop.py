"""The training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsnets.data.augment import draw_color_jitter, draw_warps, erase, jitter_colors
from capsnets.data.splits import Split
from capsnets.deploy.weights import checksum_of
from capsnets.ops import dispatch, use_kernels
from capsnets.settings import AugmentationSettings
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.distributed.sync_norms import synchronize_norms
from capsnets.training.engine.graphs import GraphedStep
from capsnets.training.engine.norms import BatchNorms
from capsnets.training.engine.objective import Objective
from capsnets.training.engine.time_limit import TimeLimit
from capsnets.training.optim.averaging import ModelEma
from capsnets.training.optim.optimizers import Optimizers
from capsnets.training.optim.schedule import Timeline

STEPS_BETWEEN_CHECKS = 20  # reading the loss makes the host wait for the device
_CHECKS_IN_TIME_LEFT = 8  # so that a machine which slows down is noticed before the time is up


class Loop:
    """Trains an epoch at a time. Every process draws the same batches, and takes its share of each.

    Close it afterwards, which takes its hooks off the model.

    Args:
        time_limit: changes `total_steps` on the way, so that the run ends in time.
    """

    def __init__(
        self, objective: Objective, split: Split, cluster: Cluster, time_limit: TimeLimit | None = None
    ) -> None:
        config = self.config = objective.config
        self.model = objective.to(cluster.device).model
        self.model.zero_grad()  # a module that the user has trained before may still hold gradients
        self.split = split.to(cluster.device)
        self.cluster = cluster
        self.batch_size = min(config.batch_size, len(split))
        if self.batch_size < cluster.size:
            raise ValueError(f"A batch of {self.batch_size} cannot be shared among {cluster.size} processes.")
        self.steps_per_epoch = len(split) // self.batch_size
        self.timeline = Timeline(config.epochs * self.steps_per_epoch)
        self.time_limit = time_limit
        self._next_replan = 0

        is_one_gpu = cluster.size == 1 and cluster.device.type == dispatch.GPU_TYPE
        uses_graph = config.gpu_kernels and is_one_gpu and config.optimizer != "soap"  # SOAP's steps are not all alike
        self._update = (
            GraphedStep(self._train_on_batch, lambda: self.norms.are_warmed_up) if uses_graph else self._train_on_batch
        )
        self.optimizers = Optimizers(self.model, config, self.total_steps, capturable=uses_graph)
        self._ema = ModelEma(self.model, config.average) if config.average else None
        self.norms = BatchNorms(self.model)
        self._hooks = synchronize_norms(self.model) if cluster.size > 1 else ExitStack()
        self._task = objective.task
        self._teacher_checksum = (
            checksum_of({}, dict(objective.teacher.model.named_parameters())) if objective.teacher else None
        )
        self.objective = cluster.wrap(objective)

        self.generator = torch.Generator(cluster.device).manual_seed(config.seed)
        self.steps_done = 0
        self.epoch_loss = 0.0
        self.order = torch.empty(0, dtype=torch.int64)
        """Of this epoch's images."""

    @property
    def total_steps(self) -> int:
        return self.timeline.total_steps

    def epochs(self) -> Iterator[int]:
        """The number of each epoch that is still to run, from 1. Under a time limit the last may be cut short."""
        while self.steps_done < self.total_steps:
            yield self.steps_done // self.steps_per_epoch + 1

    def steps_after(self, epoch: int) -> int:
        """What `steps_done` is at the end of `epoch`."""
        return min(epoch * self.steps_per_epoch, self.total_steps)

    def final_weights(self) -> AbstractContextManager[None]:
        """Within this block the model has the weights to validate and to keep: the moving average, if there is one."""
        return self._ema.applied() if self._ema else nullcontext()

    def close(self) -> None:
        self._hooks.close()
        self.norms.restore_momenta()

    def run_epoch(self, after_step: Callable[[], object], after_check: Callable[[], object]) -> float:
        """Finish a pass over the split, less its last incomplete batch, and return the mean loss.

        Args:
            after_check: called within the epoch, at moments when the state is known to be finite.
        """
        unchecked_loss = torch.zeros((), device=self.cluster.device)
        epoch = self.steps_done // self.steps_per_epoch + 1
        if self.time_limit:
            self.time_limit.start_epoch()
        for loss in self.steps():
            unchecked_loss += loss
            if self.time_limit and self.steps_done >= min(self._next_replan, self.steps_after(epoch)):
                loss.item()  # the device must have caught up before the clock is read
                self._replan(self.time_limit)
            after_step()
            is_last = self.steps_done == self.steps_after(epoch)
            if is_last or self.steps_done % STEPS_BETWEEN_CHECKS == 0:
                self.epoch_loss += self.cluster.sum(unchecked_loss).item()
                unchecked_loss.zero_()
                if not math.isfinite(self.epoch_loss):
                    raise FloatingPointError(f"The loss stopped being finite by step {self.steps_done}.")
                if is_last:
                    break
                after_check()
        return self.epoch_loss / (self.steps_done - self.steps_after(epoch - 1))

    def steps(self) -> Iterator[Tensor]:
        """Take the rest of this epoch's steps, and yield this process's part of each one's loss."""
        self.norms.start_training()
        return (self._step(*batch) for batch in self._batches())

    def state_dict(self) -> dict[str, Any]:
        """All that the rest of the run depends on, between epochs or in `after_check`."""
        state = {
            "steps_done": self.steps_done,
            "epoch_loss": self.epoch_loss,
            "order": self.order,
            "model": self.model.state_dict(),
            "optimisation": self.optimizers.state_dict(),
            "generator": self.generator.get_state(),
            "device": self.cluster.device.type,
            "teacher": self._teacher_checksum,
        }
        if self._ema:
            state["average"] = self._ema.state_dict()
        if self.time_limit:
            state |= {"timeline": self.timeline.state_dict(), "seconds_used": self.time_limit.seconds_used}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("teacher") != self._teacher_checksum:
            raise ValueError("The teacher's weights are not those that the run started with. Give that teacher.")
        self.steps_done = state["steps_done"]
        self.epoch_loss = state["epoch_loss"]
        self.order = state["order"]
        if self.time_limit:
            self.timeline.load_state_dict(state["timeline"])
            self.time_limit.resume(state["seconds_used"])
        if self._ema:
            self._ema.load_state_dict(state["average"])
        self.model.load_state_dict(state["model"])
        self.optimizers.load_state_dict(state["optimisation"])
        if state["device"] == self.cluster.device.type:  # each kind of device has a generator of its own kind
            self.generator.set_state(state["generator"])

    def _replan(self, limit: TimeLimit) -> None:
        """The first process's clock decides for all."""
        if self.steps_done == self.total_steps:
            return
        left = self.cluster.on_first(partial(limit.steps_left, self.steps_done, self.steps_per_epoch))
        if left is None:
            return
        if not limit.may_lengthen:
            left = min(left, self.timeline.recipe_steps - self.steps_done)
        self.timeline.replan(self.steps_done, left)
        self._next_replan = self.steps_done + min(left // _CHECKS_IN_TIME_LEFT, self.steps_done, STEPS_BETWEEN_CHECKS)

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        cluster, split, done = self.cluster, self.split, self.steps_done % self.steps_per_epoch
        if not done:
            self.epoch_loss = 0.0
            self.order = torch.randperm(len(split), generator=self.generator, device=cluster.device)
        batches = self.order.to(split.rows.device).split(self.batch_size)[done : self.steps_per_epoch]
        shares = [cluster.share(indices) for indices in batches]
        for batch in zip(split.images(shares), split.targets(shares), strict=True):
            yield self._augment(*(tensor.to(cluster.device, non_blocking=True) for tensor in batch))

    def _augment(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        settings: AugmentationSettings = self.config
        if self.timeline.position(self.steps_done) >= (1 - settings.settle) * self.timeline.recipe_steps:
            settings = AugmentationSettings(flip=settings.flip)
        share = self.cluster.share
        if settings.colour:
            images = jitter_colors(images, share(draw_color_jitter(settings.colour, self.batch_size, self.generator)))
        matrices = share(draw_warps(settings, self.batch_size, self.generator, images.shape[2:]))
        images, targets = self._task.augment(images, targets, matrices, settings)
        if settings.erase:
            places = torch.rand(self.batch_size, 2, generator=self.generator, device=self.cluster.device)
            images = erase(images, settings.erase, share(places))
        return images, targets

    def _step(self, images: Tensor, targets: Tensor) -> Tensor:
        """Returns this process's part of the batch's mean loss."""
        self.norms.warm_up(self.steps_done)
        self.optimizers.set_rates(self.timeline.position(self.steps_done))
        self._seed_dropout()
        self.steps_done += 1
        progress = self.timeline.position(self.steps_done) / self.timeline.recipe_steps
        loss = self._update(images, targets, images.new_full((), progress))
        if self._ema:
            self._ema.update(self.steps_done)
        return loss

    def _seed_dropout(self) -> None:
        """From the step alone, so that a resumed run drops what an unbroken one would."""
        device = self.cluster.device
        seed = hash((self.config.seed, self.steps_done, self.cluster.rank)) % 2**63
        if device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            with torch.accelerator.device_index(device.index):
                torch.get_device_module(device).manual_seed(seed)

    def _train_on_batch(self, images: Tensor, targets: Tensor, progress: Tensor) -> Tensor:
        """The part of a step that a CUDA graph can record."""
        with use_kernels(gpu=True) if self.config.gpu_kernels else nullcontext():
            loss = self.objective(images, targets, progress) / self.batch_size
        (loss * self.cluster.size).backward()  # DDP takes the mean of the processes' gradients
        self.optimizers.step()
        return loss.detach()
