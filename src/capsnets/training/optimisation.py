"""The optimisers and the learning-rate schedule that a recipe asks for."""

from typing import Any

import torch
from torch import Tensor, nn

from capsnets.nn import ScalarConv2d
from capsnets.nn.pt import PTLayer
from capsnets.training.muon import Muon
from capsnets.training.recipes import Recipe


class Optimisation:
    """Every parameter of `model` in exactly one optimiser, with rates that follow the schedule."""

    def __init__(self, model: nn.Module, recipe: Recipe, total_steps: int) -> None:
        stacks, matrices = _hidden_weights(model) if recipe.optimizer == "muon" else ([], [])
        for_muon = {*stacks, *matrices}
        rest = [parameter for parameter in model.parameters() if parameter not in for_muon]
        sgd = torch.optim.SGD(
            rest, recipe.learning_rate, recipe.momentum, weight_decay=recipe.weight_decay, nesterov=recipe.momentum > 0
        )
        self.optimisers: list[torch.optim.Optimizer] = [sgd]
        if for_muon:
            groups: list[dict[str, Any]] = [{"params": stacks, "stacked": True}, {"params": matrices}]
            self.optimisers.append(Muon(groups, recipe.muon_learning_rate, recipe.momentum, recipe.muon_weight_decay))
        self.schedules = [
            torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: rate_factor(recipe, step, total_steps))
            for optimiser in self.optimisers
        ]

    def step(self) -> None:
        """Apply the gradients and clear them."""
        for optimiser, schedule in zip(self.optimisers, self.schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()


def rate_factor(recipe: Recipe, step: int, total_steps: int) -> float:
    """The share of the peak rate at `step`, counted from 0."""
    if recipe.schedule == "steps":
        return recipe.decay ** sum(step >= round(milestone * total_steps) for milestone in recipe.milestones)
    rising_steps = max(recipe.warmup * total_steps, 1)
    return min((step + 1) / rising_steps, (total_steps - step) / max(total_steps - rising_steps, 1), 1)


def _hidden_weights(model: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """The tuning weights and the convolution weights, but for those of the first and the last layer."""
    layers = [layer for layer in model.modules() if isinstance(layer, PTLayer | ScalarConv2d | nn.Conv2d | nn.Linear)]
    return (
        [layer.tuning_weight for layer in layers[1:-1] if isinstance(layer, PTLayer)],
        [layer.weight for layer in layers[1:-1] if not isinstance(layer, PTLayer)],
    )
