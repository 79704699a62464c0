"""Batch norms that see the batch of all processes. Torch's own `SyncBatchNorm` runs only on GPUs."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.ops.precision import widened
from capsnets.training.engine.norms import BATCH_NORMS


def synchronize_norms(model: nn.Module) -> None:
    for norm in model.modules():
        if isinstance(norm, BATCH_NORMS):
            norm.forward = partial(_synchronized, norm)  # type: ignore[method-assign]


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(_ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_ctx: Any, grad: Tensor) -> Any:
        return _SumOverProcesses.apply(grad)


def _synchronized(norm: Any, inputs: Tensor, *others: Any) -> Tensor:
    """A norm in evaluation mode, with the whole batch's moments folded into its scale and shift."""
    if not norm.training:
        return type(norm).forward(norm, inputs, *others)
    wide = widened(inputs)
    var, mean = (moment.double() for moment in torch.var_mean(wide, (0, *range(2, inputs.ndim)), correction=0))
    own_sums = torch.stack([torch.ones_like(mean), mean, var + mean.square()]) * (inputs.numel() // len(mean))
    count, total, squares = _SumOverProcesses.apply(own_sums)
    mean = total / count
    var = (squares / count - mean.square()).clamp(min=0)
    if norm.track_running_stats:
        norm.num_batches_tracked.add_(1)
        momentum = 1 / float(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.detach().to(norm.running_mean), momentum)
        norm.running_var.lerp_((var.detach() * count / (count - 1)).to(norm.running_var), momentum)
    scale = (var + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
    shift = (0 if norm.bias is None else norm.bias) - mean * scale
    scale, shift = scale.to(wide.dtype), shift.to(wide.dtype)
    zeros, ones = torch.zeros_like(scale), torch.full_like(scale, 1 - norm.eps)
    if type(norm).forward in {kind.forward for kind in BATCH_NORMS}:
        return F.batch_norm(inputs, zeros, ones, scale, shift, eps=norm.eps)
    folded = {"weight": scale, "bias": shift, "running_mean": zeros, "running_var": ones}
    try:  # a subclass may do more, as timm's activates
        return torch.func.functional_call(norm.eval(), folded, (inputs, *others))
    finally:
        norm.train()
