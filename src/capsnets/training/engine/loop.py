"""The training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from capsnets.data.augment import Augmentation, jitter_colors
from capsnets.data.splits import Split
from capsnets.models import Network
from capsnets.ops import dispatch, use_kernels
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.distributed.sync_norms import synchronize_norms
from capsnets.training.engine.graphs import GraphedStep
from capsnets.training.engine.norms import Norms
from capsnets.training.engine.objective import Objective
from capsnets.training.optim.averaging import ModelEma
from capsnets.training.optim.optimizers import Optimizers

STEPS_BETWEEN_CHECKS = 20  # reading the loss makes the host wait for the device


class Loop:
    """Trains an epoch at a time. Every process draws the same batches, and takes its share of each."""

    def __init__(
        self,
        objective: Objective,
        split: Split,
        seed: int,
        cluster: Cluster,
        build: Callable[[], Network],
        gpu_kernels: bool = False,
    ) -> None:
        """`build` makes another model like the objective's."""
        self.model, self.recipe = objective.model.to(cluster.device), objective.recipe
        self.split, self.cluster = split.to(cluster.device), cluster
        self.batch_size = min(self.recipe.batch_size, len(split))
        if self.batch_size < cluster.size:
            raise ValueError(f"A batch of {self.batch_size} cannot be shared among {cluster.size} processes.")
        self.steps_per_epoch = len(split) // self.batch_size
        self.total_steps = self.recipe.epochs * self.steps_per_epoch
        self._gpu_kernels = gpu_kernels
        records = gpu_kernels and cluster.size == 1 and cluster.device.type == dispatch.GPU_TYPE
        records = records and self.recipe.optimizer != "soap"  # whose steps are not all alike
        self._update = GraphedStep(self._learn, lambda: self.norms.settled) if records else self._learn
        self.optimization = Optimizers(self.model, self.recipe, self.total_steps, records)
        decay = self.recipe.average
        self._average = ModelEma(self.model, decay, build().to(cluster.device)) if decay else None
        self._task, self._seed = objective.task, seed
        if cluster.size > 1:
            synchronize_norms(self.model)
        self.norms, self.objective = Norms(self.model), cluster.wrap(objective)
        self.generator = torch.Generator(cluster.device).manual_seed(seed)
        self.steps_done, self.epoch_loss, self.order = 0, 0.0, torch.empty(0, dtype=torch.int64)

    @property
    def result(self) -> Network:
        """The model to validate and to keep."""
        return self._average.model if self._average else self.model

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
        position = {"steps_done": self.steps_done, "epoch_loss": self.epoch_loss, "order": self.order}
        parts = {"model": self.model.state_dict(), "optimisation": self.optimization.state_dict()}
        parts |= {"average": self.result.state_dict()} if self._average else {}
        return position | parts | {"generator": self.generator.get_state(), "device": self.cluster.device.type}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps_done, self.epoch_loss, self.order = state["steps_done"], state["epoch_loss"], state["order"]
        self.model.load_state_dict(state["model"])
        if self._average:
            self.result.load_state_dict(state["average"])
        self.optimization.load_state_dict(state["optimisation"])
        if state["device"] == self.cluster.device.type:  # each kind of device has a generator of its own kind
            self.generator.set_state(state["generator"])

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        cluster, split, done = self.cluster, self.split, self.steps_done % self.steps_per_epoch
        if not done:
            self.epoch_loss = 0.0
            self.order = torch.randperm(len(split), generator=self.generator, device=cluster.device)
        batches = self.order.to(split.rows.device).split(self.batch_size)[done : self.steps_per_epoch]
        shares = [cluster.share(places) for places in batches]
        for batch in zip(split.images(shares), split.targets(shares), strict=True):
            yield self._augment(*(tensor.to(cluster.device, non_blocking=True) for tensor in batch))

    def _augment(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        recipe, share = self.recipe, self.cluster.share
        changes = Augmentation(recipe.shift, recipe.rotate, recipe.zoom, recipe.flip, recipe.colour, recipe.mosaic)
        if self.steps_done >= (1 - recipe.settle) * self.total_steps:
            changes = Augmentation(flip=recipe.flip)
        if changes.colour:
            images = jitter_colors(images, share(changes.draw_colours(self.batch_size, self.generator)))
        matrices = share(changes.draw(self.batch_size, self.generator, images.shape[2:]))
        return self._task.move(images, targets, matrices, changes.mosaic)

    def _step(self, images: Tensor, targets: Tensor) -> Tensor:
        """Returns this process's part of the batch's mean loss."""
        self.norms.before_step(self.steps_done)
        self.optimization.set_rates(self.steps_done)
        self._seed_dropout()
        self.steps_done += 1
        loss = self._update(images, targets, images.new_full((), self.steps_done / self.total_steps))
        if self._average:
            self._average.update(self.steps_done)
        return loss

    def _seed_dropout(self) -> None:
        """From the step alone, so that a resumed run drops what an unbroken one would."""
        device, seed = self.cluster.device, hash((self._seed, self.steps_done, self.cluster.rank)) % 2**63
        if device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            with torch.accelerator.device_index(device.index):
                torch.get_device_module(device).manual_seed(seed)

    def _learn(self, images: Tensor, targets: Tensor, progress: Tensor) -> Tensor:
        """The part of a step that a CUDA graph can record."""
        with use_kernels(gpu=True) if self._gpu_kernels else nullcontext():
            loss = self.objective(images, targets, progress) / self.batch_size
        (loss * self.cluster.size).backward()  # DDP takes the mean of the processes' gradients
        self.optimization.step()
        return loss.detach()
