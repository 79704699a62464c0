"""The training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from capsnets.data.augment import Augmentation, warp
from capsnets.data.splits import Split
from capsnets.ops import dispatch, use_kernels
from capsnets.training.cluster import Cluster
from capsnets.training.graphs import GraphedStep
from capsnets.training.norms import Norms
from capsnets.training.objective import Objective
from capsnets.training.optimisation import Optimisation

STEPS_BETWEEN_CHECKS = 20  # reading the loss makes the host wait for the device


class Loop:
    """Trains an epoch at a time. Every process draws the same batches, and takes its share of each."""

    def __init__(
        self, objective: Objective, split: Split, seed: int, cluster: Cluster, gpu_kernels: bool = False
    ) -> None:
        self.model, self.recipe = objective.model.to(cluster.device), objective.recipe
        self.split, self.cluster = split.to(cluster.device), cluster
        self.batch_size = min(self.recipe.batch_size, len(split))
        if self.batch_size < cluster.size:
            raise ValueError(f"A batch of {self.batch_size} cannot be shared among {cluster.size} processes.")
        self.steps_per_epoch = len(split) // self.batch_size
        self.total_steps = self.recipe.epochs * self.steps_per_epoch
        self._gpu_kernels = gpu_kernels
        records = gpu_kernels and cluster.size == 1 and cluster.device.type == dispatch.GPU_TYPE
        self._update = GraphedStep(self._learn, lambda: self.norms.settled) if records else self._learn
        self.optimisation = Optimisation(self.model, self.recipe, self.total_steps, records)
        self.norms, self.objective = Norms(self.model, cluster), cluster.wrap(objective)
        self.generator = torch.Generator(cluster.device).manual_seed(seed)
        self.steps_done, self.epoch_loss, self.order = 0, 0.0, torch.empty(0, dtype=torch.int64)

    def run_epoch(self, after_step: Callable[[], object], after_check: Callable[[], object]) -> float:
        """Finish a pass over the split, less its last incomplete batch, and return the mean loss.

        Args:
            after_check: called within the epoch, at moments when the state is known to be finite.
        """
        self.model.train()
        unchecked_loss = torch.zeros((), device=self.cluster.device)
        for images, labels in self._batches():
            unchecked_loss += self._step(images, labels)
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

    def state_dict(self) -> dict[str, Any]:
        """All that the rest of the run depends on, between epochs or in `after_check`."""
        position = {"steps_done": self.steps_done, "epoch_loss": self.epoch_loss, "order": self.order}
        parts = {"model": self.model.state_dict(), "optimisation": self.optimisation.state_dict()}
        return position | parts | {"generator": self.generator.get_state(), "device": self.cluster.device.type}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps_done, self.epoch_loss, self.order = state["steps_done"], state["epoch_loss"], state["order"]
        self.model.load_state_dict(state["model"])
        self.optimisation.load_state_dict(state["optimisation"])
        if state["device"] == self.cluster.device.type:  # each kind of device has a generator of its own kind
            self.generator.set_state(state["generator"])

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        cluster, done = self.cluster, self.steps_done % self.steps_per_epoch
        if not done:
            self.epoch_loss = 0.0
            self.order = torch.randperm(len(self.split), generator=self.generator, device=cluster.device)
        batches = self.order.to(self.split.rows.device).split(self.batch_size)[done : self.steps_per_epoch]
        shares = [cluster.share(places) for places in batches]
        for places, images in zip(shares, self.split.images(shares), strict=True):
            matrices = cluster.share(self._augmentation().draw(self.batch_size, self.generator))
            yield (
                warp(images.to(cluster.device, non_blocking=True), matrices),
                self.split.labels[places].to(cluster.device, non_blocking=True),
            )

    def _augmentation(self) -> Augmentation:
        recipe = self.recipe
        if self.steps_done >= (1 - recipe.settle) * self.total_steps:
            return Augmentation(flip=recipe.flip)
        return Augmentation(recipe.shift, recipe.rotate, recipe.zoom, recipe.flip)

    def _step(self, images: Tensor, labels: Tensor) -> Tensor:
        """Returns this process's part of the batch's mean loss."""
        self.norms.before_step(self.steps_done)
        self.optimisation.set_rates(self.steps_done)
        self.steps_done += 1
        return self._update(images, labels, images.new_full((), self.steps_done / self.total_steps))

    def _learn(self, images: Tensor, labels: Tensor, progress: Tensor) -> Tensor:
        """The part of a step that a CUDA graph can record."""
        with use_kernels(gpu=True) if self._gpu_kernels else nullcontext():
            loss = self.objective(images, labels, progress) / self.batch_size
        (loss * self.cluster.size).backward()  # DDP takes the mean of the processes' gradients
        self.optimisation.step()
        return loss.detach()
