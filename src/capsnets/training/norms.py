"""Batch norms in training: their first steps, and their statistics over several processes."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from capsnets.nn import CapsuleBatchNorm
from capsnets.ops.precision import widened
from capsnets.training.cluster import Cluster


class Norms:
    """A model's batch norms. With several processes they see the whole batch, as one process's would."""

    def __init__(self, model: nn.Module, cluster: Cluster) -> None:
        norms = [layer for layer in model.modules() if isinstance(layer, CapsuleBatchNorm | nn.BatchNorm2d)]
        self._momenta = {norm: norm.momentum for norm in norms if norm.momentum}
        self.settled = False
        """Whether `before_step` changes nothing any more."""
        if cluster.size > 1:  # torch's own SyncBatchNorm runs only on GPUs, and would drop a fused activation
            for norm in norms:
                norm.forward = partial(_synchronised, norm)  # type: ignore[method-assign]

    def before_step(self, steps_done: int) -> None:
        """Early on the running statistics are plain means, or a short run would evaluate with their initial values."""
        if not self.settled:
            for norm, momentum in self._momenta.items():
                norm.momentum = max(momentum, 1 / (steps_done + 1))
            self.settled = all(norm.momentum == momentum for norm, momentum in self._momenta.items())


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(_ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_ctx: Any, grad: Tensor) -> Any:
        return _SumOverProcesses.apply(grad)


def _synchronised(norm: Any, inputs: Tensor, *others: Tensor) -> Tensor:
    """The norm's own evaluation mode, with the whole batch's moments folded into its scale and shift."""
    if not norm.training:
        return type(norm).forward(norm, inputs, *others)
    var, mean = (
        moment.double() for moment in torch.var_mean(widened(inputs), (0, *range(2, inputs.ndim)), correction=0)
    )
    own_sums = torch.stack([torch.ones_like(mean), mean, var + mean.square()]) * (inputs.numel() // len(mean))
    count, total, squares = _SumOverProcesses.apply(own_sums)
    mean = total / count
    var = (squares / count - mean.square()).clamp(min=0)
    with torch.no_grad():
        norm.running_mean.lerp_(mean.to(norm.running_mean), norm.momentum)
        norm.running_var.lerp_((var * count / (count - 1)).to(norm.running_var), norm.momentum)
    scale = norm.weight * (var + norm.eps).rsqrt()
    folded = {
        "weight": scale.to(norm.weight),
        "bias": (norm.bias - mean * scale).to(norm.bias),
        "running_mean": torch.zeros_like(norm.running_mean),
        "running_var": torch.full_like(norm.running_var, 1 - norm.eps),
    }
    try:
        return torch.func.functional_call(norm.eval(), folded, (inputs, *others))
    finally:
        norm.train()
