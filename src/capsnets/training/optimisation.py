"""The optimisers and the learning-rate schedule that a recipe asks for."""

from typing import Any

import torch
from torch import Tensor, nn

from capsnets.models import Classifier
from capsnets.nn import RoutedLinear, ScalarConv2d, SelfRoutingLinear
from capsnets.nn.pt import PTLayer
from capsnets.training.muon import Muon
from capsnets.training.recipes import Recipe


class Optimisation:
    """Every parameter of `model` in exactly one optimiser, with rates that follow the schedule."""

    def __init__(self, model: Classifier, recipe: Recipe, total_steps: int) -> None:
        stacks, matrices = _hidden_weights(model) if recipe.optimizer.startswith("muon") else ([], [])
        for_muon = {*stacks, *matrices}
        rest = [parameter for parameter in model.parameters() if parameter not in for_muon]
        self.optimisers = [_plain_optimiser(rest, recipe)]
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

    def state_dict(self) -> dict[str, Any]:
        return {name: [part.state_dict() for part in getattr(self, name)] for name in ("optimisers", "schedules")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, states in state.items():
            for part, own in zip(getattr(self, name), states, strict=True):
                part.load_state_dict(own)


def rate_factor(recipe: Recipe, step: int, total_steps: int) -> float:
    """The share of the peak rate at `step`, counted from 0."""
    if recipe.schedule == "steps":
        return recipe.decay ** sum(step >= round(milestone * total_steps) for milestone in recipe.milestones)
    if recipe.schedule == "exponential":
        return recipe.decay ** (step / total_steps)
    rising_steps = max(recipe.warmup * total_steps, 1)
    return min((step + 1) / rising_steps, (total_steps - step) / max(total_steps - rising_steps, 1), 1)


def _plain_optimiser(parameters: list[nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
    rate, momentum, decay = recipe.learning_rate, recipe.momentum, recipe.weight_decay
    if recipe.optimizer.endswith("adam"):
        return torch.optim.Adam(parameters, rate, (momentum, 0.999), weight_decay=decay, fused=True)
    return torch.optim.SGD(parameters, rate, momentum, weight_decay=decay, nesterov=momentum > 0)


def _hidden_weights(model: Classifier) -> tuple[list[Tensor], list[Tensor]]:
    """The tuning weights and the convolution weights, but for those of the first and the last layer and the decoder."""
    dense, routed = (ScalarConv2d, nn.Conv2d, nn.Linear), (RoutedLinear, SelfRoutingLinear)
    layers = [layer for part in model.children() if part is not model.decoder for layer in part.modules()]
    hidden = [layer for layer in layers if isinstance(layer, (PTLayer, *dense, *routed))][1:-1]
    return (
        [layer.tuning_weight for layer in hidden if isinstance(layer, PTLayer)],
        [layer.weight for layer in hidden if isinstance(layer, dense)],
    )
