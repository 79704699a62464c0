"""The optimizers that a run's settings ask for."""

from typing import Any

import torch
from torch import Tensor, nn

from capsnets.models import Network
from capsnets.models.parts.timm_backbone import timm_backbones
from capsnets.settings import OptimizerSettings
from capsnets.training.optim.matrices import hidden_weights
from capsnets.training.optim.muon import Muon
from capsnets.training.optim.schedule import rate_factor
from capsnets.training.optim.soap import Soap


class Optimizers:
    """Every parameter of `model` in exactly one optimizer, with rates that follow the schedule.

    Args:
        total_steps: of the whole run.
        capturable: keep the rates in tensors, so that a CUDA graph of `step` sees them change.
    """

    def __init__(self, model: Network, settings: OptimizerSettings, total_steps: int, capturable: bool = False) -> None:
        stacks, matrices = hidden_weights(model, settings)
        backbone = [parameter for part in timm_backbones(model) for parameter in part.parameters()]
        taken = {*stacks, *matrices, *backbone}
        rest = [parameter for parameter in model.parameters() if parameter not in taken]
        self.optimizers = [_elementwise_optimizer(rest, settings, capturable)]
        if backbone:
            backbone_group = {"params": backbone, "lr": settings.learning_rate * settings.backbone_rate}
            self.optimizers[0].add_param_group(backbone_group)
        if stacks or matrices:
            self.optimizers.append(_matrix_optimizer(stacks, matrices, settings))
        self._settings = settings
        self._total_steps = total_steps
        self._peak_rates = [(group, group["lr"]) for optimizer in self.optimizers for group in optimizer.param_groups]
        if capturable:
            for group, peak in self._peak_rates:
                group["lr"] = torch.tensor(peak, dtype=torch.float32, device=rest[0].device)

    def set_rates(self, steps_done: float) -> None:
        factor = rate_factor(self._settings, steps_done, self._total_steps)
        for group, peak in self._peak_rates:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(peak * factor)
            else:
                group["lr"] = peak * factor

    def step(self) -> None:
        """Apply the gradients and clear them."""
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def state_dict(self) -> list[Any]:
        """The momenta alone. The rest follows from the settings and the device."""
        return [optimizer.state_dict()["state"] for optimizer in self.optimizers]

    def load_state_dict(self, states: list[Any]) -> None:
        for optimizer, state in zip(self.optimizers, states, strict=True):
            groups = optimizer.param_groups
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            optimizer.param_groups = groups  # loading copies them, and `set_rates` holds the originals


def _elementwise_optimizer(
    parameters: list[nn.Parameter], settings: OptimizerSettings, capturable: bool
) -> torch.optim.Optimizer:
    rate, momentum, decay = settings.learning_rate, settings.momentum, settings.weight_decay
    on_gpu = parameters[0].is_cuda
    if settings.optimizer in ("adam", "muon_adam", "soap"):
        decay = 0 if settings.optimizer == "soap" else decay
        return torch.optim.Adam(
            parameters, rate, (momentum, 0.999), weight_decay=decay, fused=True, capturable=capturable and on_gpu
        )
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(parameters, rate, momentum, 1e-7, decay, capturable=capturable and on_gpu)
    return torch.optim.SGD(
        parameters, rate, momentum, weight_decay=decay, nesterov=momentum > 0, fused=on_gpu or capturable or None
    )


def _matrix_optimizer(
    stacks: list[Tensor], matrices: list[Tensor], settings: OptimizerSettings
) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [{"params": stacks, "stacked": True}, {"params": matrices}]
    if settings.optimizer == "soap":
        return Soap(groups, settings.learning_rate, settings.momentum, settings.weight_decay)
    return Muon(groups, settings.muon_learning_rate, settings.momentum, settings.muon_weight_decay)
