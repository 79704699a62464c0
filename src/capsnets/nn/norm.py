"""Batch norm for capsules."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.fused import FusedConv2d, ShortcutAndActivation
from capsnets.nn.layer import Layer, Macs
from capsnets.ops._compat import has_hooks, is_in_func_transform
from capsnets.ops.batch_norm.activations import ACTIVATIONS, activate
from capsnets.ops.batch_norm.definition import apply_norm, scale_and_shift
from capsnets.ops.checks import check_capsules, check_choice, check_positive

_STATE = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
_FORWARDED = frozenset((*_STATE, "eps", "momentum", "track_running_stats"))


class ActivatedBatchNorm(Layer):
    """`activation(bn(features) + shortcut)`, for `[batch, channels, H, W]`.

    Attributes:
        bn: a `torch.nn.BatchNorm2d`. Tools that freeze, recalibrate or replace batch norms find it there, and leave
            the activation alone. Its `weight`, `bias`, `running_mean`, `running_var`, `eps` and `momentum` can also be
            read and set on this layer.
    """

    has_capsules = False

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    eps: float
    momentum: float | None

    def __init__(self, bn: nn.BatchNorm2d, activation: str | None) -> None:
        super().__init__()
        check_choice(type(self).__name__, "activation", activation, ACTIVATIONS)
        self.bn: Any = bn
        self.activation = activation
        self.register_load_state_dict_pre_hook(_migrate_keys)

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        result = self.bn(features)
        if shortcut is not None:
            result += shortcut
        return activate(result, self.activation)

    @property
    def is_plain(self) -> bool:
        """Whether `bn` is torch's usual one and has no hooks, so that its work may be done elsewhere."""
        bn = self.bn
        return type(bn) is nn.BatchNorm2d and not has_hooks(bn) and bn.bias is not None and bn.running_mean is not None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.bn, name) if name in _FORWARDED else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FORWARDED:
            setattr(self.bn, name, value)
        else:
            super().__setattr__(name, value)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs(elementwise=2 * math.prod(output_shape[1:]))

    def fuse_into_previous(self, conv: nn.Module, takes_shortcut: bool) -> tuple[nn.Module, nn.Module] | None:
        if not isinstance(conv, nn.Conv2d) or not self.is_plain:
            return None
        return nn.utils.fuse_conv_bn_eval(conv, self.bn), ShortcutAndActivation(self.activation)

    def extra_repr(self) -> str:
        return f"activation={self.activation}"


class NormCall(NamedTuple):
    """What `ops.capsule_batch_norm` takes of a layer."""

    tensors: tuple[Tensor, Tensor, Tensor, Tensor]
    options: dict[str, Any]


class CapsuleBatchNorm(ActivatedBatchNorm):
    """A batch norm with one mean, variance, scale and shift for each capsule type.

    The statistics are pooled over the batch, the pose and the positions. It computes
    `activation(norm(capsules) + shortcut)`. With "relu" or no activation, that is one pass over memory.

    Paper: PT-CapsNet (Pan and Velipasalar, 2021),
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        capsules: The number of capsule types.
        eps: This is added to the variance before its square root is taken.
        momentum: The momentum of the running statistics, from 0 to 1, or `None` for their plain mean.
        activation: `None`, "relu", "leaky_relu" (with a slope of 0.1), "silu" (also called "swish"), "hardswish" or
            "squash".
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: a set `[batch, capsules, dim]` or a map `[batch, capsules, dim, H, W]`, and optionally a shortcut of
          the same shape.
        - Output: the same as the input.

    Attributes:
        bn: The `torch.nn.BatchNorm2d` that holds the weights and the statistics.

    Example:
        >>> layer = nn.CapsuleBatchNorm(6, activation="relu")
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 6, 4, 5, 7])
    """

    has_capsules = True

    def __init__(
        self,
        capsules: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        *,
        activation: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        check_positive("CapsuleBatchNorm", capsules=capsules)
        if momentum is not None and not 0 <= momentum <= 1:
            raise ValueError(f"CapsuleBatchNorm takes a momentum from 0 to 1, but got {momentum}.")
        super().__init__(nn.BatchNorm2d(capsules, eps, momentum, device=device, dtype=dtype), activation)
        self.capsules = capsules

    def forward(self, capsules: Tensor, shortcut: Tensor | None = None) -> Tensor:
        check_capsules("CapsuleBatchNorm", capsules, self.capsules)
        if self.is_plain:
            tensors, options = self.start_call()
            return ops.capsule_batch_norm(capsules, *tensors, **options, shortcut=shortcut, activation=self.activation)
        result = self.bn(capsules.unsqueeze(3)).squeeze(3) if capsules.ndim == 3 else apply_norm(self.bn, capsules)
        return activate(result if shortcut is None else result + shortcut, self.activation, may_overwrite=False)

    def start_call(self) -> NormCall:
        """Count a batch as `bn` would, for a function that then does its work."""
        bn = self.bn
        momentum = 0.0
        if bn.training and bn.track_running_stats:
            # Within a `torch.func` transform, a buffer may not be changed in place.
            if bn.momentum is None or torch.compiler.is_compiling() or not is_in_func_transform():
                bn.num_batches_tracked.add_(1)
            momentum = 1 / float(bn.num_batches_tracked) if bn.momentum is None else bn.momentum
        tensors = bn.running_mean, bn.running_var, bn.weight, bn.bias
        return NormCall(tensors, {"training": bn.training, "momentum": momentum, "eps": bn.eps})

    def fuse_into_previous(self, conv: nn.Module, takes_shortcut: bool) -> tuple[nn.Module, nn.Module] | None:
        if not isinstance(conv, FusedConv2d) or not self.is_plain:
            return None
        fuses_relu = self.activation == "relu" and not takes_shortcut  # a shortcut is added before the ReLU
        fused = FusedConv2d(conv.run.then(*self._scale_and_shift(), relu=fuses_relu))
        return fused, nn.Identity() if fuses_relu else ShortcutAndActivation(self.activation)

    def fuse_into_next(self, conv: nn.Module) -> tuple[nn.Module, nn.Module] | None:
        """A PT layer's prediction stage can apply a norm and a ReLU as it reads its input."""
        if not isinstance(conv, FusedConv2d) or conv.run.prediction is None:
            return None
        if not self.is_plain or self.activation != "relu":
            return None
        return nn.Identity(), FusedConv2d(conv.run.after(*self._scale_and_shift()))

    def _scale_and_shift(self) -> tuple[Tensor, Tensor]:
        return scale_and_shift(self.weight, self.bias, self.running_mean, self.running_var, self.eps)


def _migrate_keys(_layer: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Weights of format 1 have these tensors on the layer itself, as one of torch's own batch norms does."""
    for name in _STATE:
        if prefix + name in state:
            state[f"{prefix}bn.{name}"] = state.pop(prefix + name)
