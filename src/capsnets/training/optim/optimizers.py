"""The optimizers and the learning-rate schedule that a recipe asks for."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from capsnets.models import Network
from capsnets.models.parts.timm_backbone import timm_backbones
from capsnets.nn import AttentionConv2d, P4Conv2d, RoutedLinear, ScalarConv2d, SelfRoutingLinear, SteeredConv2d
from capsnets.nn.pt import PTLayer
from capsnets.training.optim.muon import Muon
from capsnets.training.optim.soap import Soap
from capsnets.training.setup.recipes import Recipe


class Optimizers:
    """Every parameter of `model` in exactly one optimizer, with rates that follow the schedule.

    Args:
        recordable: keep the rates in tensors, so that a CUDA graph of `step` sees them change.
    """

    def __init__(self, model: Network, recipe: Recipe, total_steps: int, recordable: bool = False) -> None:
        stacks, matrices = _hidden_weights(model, recipe.optimizer)
        backbone = [parameter for part in timm_backbones(model) for parameter in part.parameters()]
        taken = {*stacks, *matrices, *backbone}
        rest = [parameter for parameter in model.parameters() if parameter not in taken]
        self.optimizers = [_plain_optimizer(rest, recipe, recordable)]
        if backbone:
            self.optimizers[0].add_param_group({"params": backbone, "lr": recipe.learning_rate * recipe.backbone_rate})
        if stacks or matrices:
            groups: list[dict[str, Any]] = [{"params": stacks, "stacked": True}, {"params": matrices}]
            self.optimizers.append(
                Soap(groups, recipe.learning_rate, recipe.momentum, recipe.weight_decay)
                if recipe.optimizer == "soap"
                else Muon(groups, recipe.muon_learning_rate, recipe.momentum, recipe.muon_weight_decay)
            )
        self._recipe, self._total_steps = recipe, total_steps
        self._peaks = [(group, group["lr"]) for optimizer in self.optimizers for group in optimizer.param_groups]
        for group, peak in self._peaks if recordable else ():
            group["lr"] = torch.tensor(peak, dtype=torch.float32, device=rest[0].device)

    def set_rates(self, steps_done: int) -> None:
        factor = rate_factor(self._recipe, steps_done, self._total_steps)
        for group, peak in self._peaks:
            group["lr"] = group["lr"].fill_(peak * factor) if isinstance(group["lr"], Tensor) else peak * factor

    def step(self) -> None:
        """Apply the gradients and clear them."""
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def state_dict(self) -> list[Any]:
        """The momenta alone. The rest follows from the recipe and the device."""
        return [optimizer.state_dict()["state"] for optimizer in self.optimizers]

    def load_state_dict(self, states: list[Any]) -> None:
        for optimizer, state in zip(self.optimizers, states, strict=True):
            groups = optimizer.param_groups
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            optimizer.param_groups = groups  # loading copies them, and `set_rates` holds the originals


def rate_factor(recipe: Recipe, step: int, total_steps: int) -> float:
    """The share of the peak rate at `step`, counted from 0."""
    if recipe.schedule == "steps":
        return recipe.decay ** sum(step >= round(milestone * total_steps) for milestone in recipe.milestones)
    if recipe.schedule == "exponential":
        return recipe.decay ** (step / total_steps)
    if recipe.schedule == "polynomial":
        return (1 - step / total_steps) ** 0.9
    rising_steps = max(recipe.warmup * total_steps, 1)
    if recipe.schedule == "cosine":
        falling = recipe.decay + (1 - recipe.decay) * (1 + math.cos(math.pi * step / total_steps)) / 2
        return min((step + 1) / rising_steps, 1) * falling
    return min((step + 1) / rising_steps, (total_steps - step) / max(total_steps - rising_steps, 1), 1)


def _plain_optimizer(parameters: list[nn.Parameter], recipe: Recipe, recordable: bool) -> torch.optim.Optimizer:
    rate, momentum, decay = recipe.learning_rate, recipe.momentum, recipe.weight_decay
    on_gpu = parameters[0].is_cuda
    if recipe.optimizer in ("adam", "muon_adam", "soap"):
        decay = 0 if recipe.optimizer == "soap" else decay
        return torch.optim.Adam(
            parameters, rate, (momentum, 0.999), weight_decay=decay, fused=True, capturable=recordable and on_gpu
        )
    if recipe.optimizer == "rmsprop":
        return torch.optim.RMSprop(parameters, rate, momentum, 1e-7, decay, capturable=recordable and on_gpu)
    return torch.optim.SGD(
        parameters, rate, momentum, weight_decay=decay, nesterov=momentum > 0, fused=on_gpu or recordable or None
    )


def _hidden_weights(model: Network, optimizer: str) -> tuple[list[Tensor], list[Tensor]]:
    """What Muon or SOAP takes, as stacks and as matrices.

    Those are the tuning and convolution weights, and for SOAP the prediction weights; but not the first and last
    layers', the decoder's or a timm backbone's.
    """
    if optimizer not in ("muon", "muon_adam", "soap"):
        return [], []
    dense, routed = (
        (ScalarConv2d, P4Conv2d, SteeredConv2d, nn.Conv2d, nn.Linear),
        (RoutedLinear, SelfRoutingLinear, AttentionConv2d),
    )
    backbones, outputs = list(timm_backbones(model)), model.output_layers()
    apart = {
        layer
        for part in (*backbones, *outputs, getattr(model, "decoder", None))
        if part is not None
        for layer in part.modules()
    }
    layers = [
        layer for layer in model.modules() if layer not in apart and isinstance(layer, (PTLayer, *dense, *routed))
    ]
    hidden = layers[0 if backbones else 1 : None if outputs else -1]
    stacks: list[Tensor] = [layer.tuning_weight for layer in hidden if isinstance(layer, PTLayer)]
    stacks += [layer.weight for layer in hidden if isinstance(layer, AttentionConv2d)]
    if optimizer == "soap":
        stacks += [layer.prediction_weight for layer in hidden if isinstance(layer, PTLayer) and layer.in_dim > 1]
    matrices = [layer.weight for layer in hidden if isinstance(layer, dense)]
    return _parameters_among(stacks), _parameters_among(matrices)


def _parameters_among(weights: list[Tensor]) -> list[Tensor]:
    """A tied weight once, and none that is computed, as by a spectral norm."""
    return [weight for weight in dict.fromkeys(weights) if isinstance(weight, nn.Parameter)]
