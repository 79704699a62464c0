"""The training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import torch
from torch import Tensor

from capsnets.data.augment import draw_color_jitter, draw_warps, erase, jitter_colors
from capsnets.data.splits import Split
from capsnets.ops import dispatch, use_kernels
from capsnets.settings import AugmentationSettings
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.distributed.sync_norms import synchronize_norms
from capsnets.training.engine.graphs import GraphedStep, should_record
from capsnets.training.engine.norms import BatchNorms
from capsnets.training.engine.objective import Objective
from capsnets.training.optim.averaging import ModelEma
from capsnets.training.optim.optimizers import Optimizers

STEPS_BETWEEN_CHECKS = 20  # reading the loss makes the host wait for the device


class Loop:
    """Trains an epoch at a time. Every process draws the same batches, and takes its share of each.

    Close it afterwards, which takes its hooks off the model.
    """

    def __init__(self, objective: Objective, split: Split, cluster: Cluster) -> None:
        config = self.config = objective.config
        self.model = objective.to(cluster.device).model
        self.model.zero_grad()  # a module that the user has trained before may still hold gradients
        self.split = split.to(cluster.device)
        self.cluster = cluster
        self.batch_size = min(config.batch_size, len(split))
        if self.batch_size < cluster.size:
            raise ValueError(f"A batch of {self.batch_size} cannot be shared among {cluster.size} processes.")
        self.steps_per_epoch = len(split) // self.batch_size
        self.total_steps = config.epochs * self.steps_per_epoch

        is_one_gpu = cluster.size == 1 and cluster.device.type == dispatch.GPU_TYPE
        uses_graph = is_one_gpu and should_record(objective)
        self._update = (
            GraphedStep(self._train_on_batch, lambda: self.norms.are_warmed_up) if uses_graph else self._train_on_batch
        )
        self.optimizers = Optimizers(self.model, config, self.total_steps, capturable=uses_graph)
        self._ema = ModelEma(self.model, config.average) if config.average else None
        self.norms = BatchNorms(self.model)
        self._hooks = synchronize_norms(self.model) if cluster.size > 1 else ExitStack()
        self._task = objective.task
        self.objective = cluster.wrap(objective)

        self.generator = torch.Generator(cluster.device).manual_seed(config.seed)
        self.steps_done = 0
        self.epoch_loss = 0.0
        self.order = torch.empty(0, dtype=torch.int64)
        """Of this epoch's images."""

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
        for loss in self.steps():
            unchecked_loss += loss
            after_step()
            is_last = self.steps_done % self.steps_per_epoch == 0
            if is_last or self.steps_done % STEPS_BETWEEN_CHECKS == 0:
                self.epoch_loss += self.cluster.sum(unchecked_loss).item()
                unchecked_loss.zero_()
                if not math.isfinite(self.epoch_loss):
                    raise FloatingPointError(f"The loss stopped being finite by step {self.steps_done}.")
                if not is_last:
                    after_check()
        return self.epoch_loss / self.steps_per_epoch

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
        }
        if self._ema:
            state["average"] = self._ema.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps_done = state["steps_done"]
        self.epoch_loss = state["epoch_loss"]
        self.order = state["order"]
        if self._ema:
            self._ema.load_state_dict(state["average"])
        self.model.load_state_dict(state["model"])
        self.optimizers.load_state_dict(state["optimisation"])
        if state["device"] == self.cluster.device.type:  # each kind of device has a generator of its own kind
            self.generator.set_state(state["generator"])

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
        if self.steps_done >= (1 - settings.settle) * self.total_steps:
            settings = AugmentationSettings(flip=settings.flip)
        share = self.cluster.share
        if settings.colour:
            images = jitter_colors(images, share(draw_color_jitter(settings.colour, self.batch_size, self.generator)))
        matrices = share(draw_warps(settings, self.batch_size, self.generator, images.shape[2:]))
        images, targets = self._task.augment(images, targets, matrices, settings.mosaic)
        if settings.erase:
            places = torch.rand(self.batch_size, 2, generator=self.generator, device=self.cluster.device)
            images = erase(images, settings.erase, share(places))
        return images, targets

    def _step(self, images: Tensor, targets: Tensor) -> Tensor:
        """Returns this process's part of the batch's mean loss."""
        self.norms.warm_up(self.steps_done)
        self.optimizers.set_rates(self.steps_done)
        self._seed_dropout()
        self.steps_done += 1
        loss = self._update(images, targets, images.new_full((), self.steps_done / self.total_steps))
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
        with nullcontext() if self.config.gpu_kernels is None else use_kernels(gpu=self.config.gpu_kernels):
            loss = self.objective(images, targets, progress) / self.batch_size
        (loss * self.cluster.size).backward()  # DDP takes the mean of the processes' gradients
        self.optimizers.step()
        return loss.detach()
