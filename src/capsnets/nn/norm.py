"""Batch norm for capsules."""

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.ops.batch_norm.activations import ACTIVATIONS
from capsnets.ops.checks import check_capsules, check_choice, check_positive


class CapsuleBatchNorm(nn.Module):
    """One mean, variance, scale and shift per capsule type, pooled over the batch, the pose and the positions.

    Takes and returns `[batch, capsules, dim]` or `[batch, capsules, dim, H, W]`. It computes
    `activation(norm(capsules) + shortcut)`; with "relu" or no activation, that is one pass over memory.
    It is not one of torch's `_BatchNorm`s, because `convert_sync_batchnorm` would drop the activation.

    Args:
        activation: `None`, "relu", "leaky_relu" (with a slope of 0.1), "swish", "hardswish" or "squash".
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        capsules: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        *,
        activation: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive("CapsuleBatchNorm", capsules=capsules)
        check_choice("CapsuleBatchNorm", "activation", activation, ACTIVATIONS)
        if momentum is None or not 0 <= momentum <= 1:
            raise ValueError(f"CapsuleBatchNorm takes a momentum from 0 to 1, but got {momentum}.")
        self.capsules, self.eps, self.momentum, self.activation = capsules, eps, momentum, activation
        self.weight = nn.Parameter(torch.empty(capsules, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty_like(self.weight))
        self.register_buffer("running_mean", torch.empty_like(self.weight))
        self.register_buffer("running_var", torch.empty_like(self.weight))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for ones, zeros in ((self.weight, self.bias), (self.running_var, self.running_mean)):
            nn.init.ones_(ones)
            nn.init.zeros_(zeros)

    def forward(self, capsules: Tensor, shortcut: Tensor | None = None) -> Tensor:
        check_capsules("CapsuleBatchNorm", capsules, self.capsules)
        return ops.capsule_batch_norm(
            capsules,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            training=self.training,
            momentum=self.momentum,
            eps=self.eps,
            shortcut=shortcut,
            activation=self.activation,
        )

    def extra_repr(self) -> str:
        return f"{self.capsules}, eps={self.eps}, momentum={self.momentum}, activation={self.activation}"
