"""Batch norms that see the batch of all processes. Torch's own `SyncBatchNorm` runs only on GPUs."""

from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from capsnets.ops.precision import widened
from capsnets.training.engine.norms import BATCH_NORMS


def synchronize_norms(model: nn.Module) -> ExitStack:
    """Hook each of `model`'s batch norms, subclasses too. Closing the result removes the hooks."""
    hooks = ExitStack()
    for norm in model.modules():
        if isinstance(norm, BATCH_NORMS):
            mode = _SynchronizedMode()
            hooks.enter_context(norm.register_forward_pre_hook(mode.before_forward))
            hooks.enter_context(norm.register_forward_hook(mode.after_forward, always_call=True))
    return hooks


class _SynchronizedMode(TorchFunctionMode):
    """While a norm in training mode runs, `F.batch_norm` is `_batch_norm`."""

    def __init__(self) -> None:
        super().__init__()
        self._active = ExitStack()

    def before_forward(self, norm: nn.Module, _inputs: Any) -> None:
        if norm.training:
            self._active.enter_context(self)

    def after_forward(self, *_: Any) -> None:
        self._active.close()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if func is F.batch_norm else func)(*args, **kwargs or {})


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(_ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_ctx: Any, grad: Tensor) -> Any:
        return _SumOverProcesses.apply(grad)


def _batch_norm(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """`F.batch_norm` with the mean and the variance of all processes' batches."""
    if not training:
        return F.batch_norm(inputs, running_mean, running_var, weight, bias, False, momentum, eps)
    wide = widened(inputs)
    var, mean = (moment.double() for moment in torch.var_mean(wide, (0, *range(2, inputs.ndim)), correction=0))
    local_sums = torch.stack([torch.ones_like(mean), mean, var + mean.square()]) * (inputs.numel() // len(mean))
    count, total, squares = _SumOverProcesses.apply(local_sums)
    mean = total / count
    var = (squares / count - mean.square()).clamp(min=0)
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach().to(running_mean), momentum)
        running_var.lerp_((var.detach() * count / (count - 1)).to(running_var), momentum)
    scale = (var + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    scale, shift = scale.to(wide.dtype), shift.to(wide.dtype)
    # With these statistics, torch's fused kernel only scales and shifts.
    return F.batch_norm(inputs, torch.zeros_like(scale), torch.full_like(scale, 1 - eps), scale, shift, eps=eps)
