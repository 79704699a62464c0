"""Routed layers as paper code writes them: unfold the windows, store every vote, and broadcast.

Each function takes a `capsnets` layer for its weights and options. EM's parents compete only within a window,
as in most ports, which is less work than ours does.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.nn import (
    DynamicLinear,
    EfficientLinear,
    EMLinear,
    InvertedLinear,
    MixLinear,
    RoutedConv2d,
    SelfRoutingLinear,
)
from capsnets.ops import exp_squash


def run(layer: nn.Module, *inputs: Tensor) -> tuple[Tensor, ...]:
    """The parents' poses and, if they have them, activations. A convolution's positions are left in the batch."""
    if isinstance(layer, RoutedConv2d):
        return run(layer.router, *(_unfold(layer, maps) for maps in inputs))
    return _ROUTERS[type(layer)](layer, *inputs)


def _unfold(layer: RoutedConv2d, maps: Tensor) -> Tensor:
    windows = F.unfold(maps.flatten(1, -3), layer.kernel_size, padding=layer.padding, stride=layer.stride)
    return windows.mT.flatten(0, 1).unflatten(1, (*maps.shape[1:-2], -1)).movedim(-1, 1).flatten(1, 2)


def _votes(layer: nn.Module, children: Tensor) -> Tensor:
    rows = children.unflatten(2, (-1, layer.weight.shape[1]))
    return torch.einsum("nirx,ixyj->nijry", rows, layer.weight).flatten(3)


def _squash(poses: Tensor) -> Tensor:
    squared = poses.square().sum(2, keepdim=True)
    return poses * (squared / (1 + squared) / (squared + 1e-7).sqrt())


def _dynamic(layer: DynamicLinear, children: Tensor) -> tuple[Tensor]:
    votes = _votes(layer, children)
    logits = torch.zeros_like(votes[..., :1])
    for step in range(layer.iterations):
        parents = _squash((logits.softmax(2) * votes).sum(1))
        if step < layer.iterations - 1:
            logits = logits + (votes * parents[:, None]).sum(3, keepdim=True)
    return (parents,)


def _inverted(layer: InvertedLinear, children: Tensor) -> tuple[Tensor]:
    votes, norm = _votes(layer, children), (layer.norm.weight.shape, layer.norm.weight, layer.norm.bias)
    parents = F.layer_norm(votes.sum(1) / layer.out_capsules, *norm)
    for _ in range(layer.iterations - 1):
        logits = (votes * parents[:, None]).sum(3, keepdim=True) * layer.out_dim**-0.5
        parents = F.layer_norm((logits.softmax(2) * votes).sum(1), *norm)
    return (parents,)


def _em(layer: EMLinear, children: Tensor, activations: Tensor) -> tuple[Tensor, Tensor]:
    votes = _votes(layer, children)
    logs = torch.zeros_like(votes[..., :1])
    for step in range(layer.iterations):
        shares = logs.softmax(2) * activations[..., None, None]
        counts = shares.sum(1, keepdim=True)
        weights = shares / (counts + 1e-6)
        means = (weights * votes).sum(1, keepdim=True)
        squares = (votes - means).square()
        variances = (weights * squares).sum(1, keepdim=True) + layer.min_variance
        costs = (
            (counts * (layer.child_cost[:, None] + 0.5 * variances.log())).sum(3)
            * 100
            * layer.out_capsules
            / layer.in_capsules
        )
        logits = layer.inverse_temperature * (1 - 0.95 ** (step + 1)) * (layer.activation_bias - costs)
        if step < layer.iterations - 1:
            distances = (squares / variances).sum(3) + variances.log().sum(3)
            logs = (F.logsigmoid(logits) - 0.5 * distances)[..., None]
    return means[:, 0], logits[:, 0].sigmoid()


def _self_routing(layer: SelfRoutingLinear, children: Tensor, activations: Tensor) -> tuple[Tensor, Tensor]:
    logits = torch.einsum("nix,ixj->nij", children, layer.gate_weight) + layer.gate_bias
    shares = logits.softmax(2) * activations[..., None]
    mass = shares.sum(1)
    return (shares[..., None] * _votes(layer, children)).sum(1) / mass[..., None], mass / activations.sum(
        1, keepdim=True
    )


def _efficient(layer: EfficientLinear, children: Tensor) -> tuple[Tensor]:
    votes = _votes(layer, children)
    logits = (votes * votes.sum(1, keepdim=True)).sum(3, keepdim=True) * layer.out_dim**-0.5
    return (exp_squash(((logits.softmax(2) + layer.prior[..., None]) * votes).sum(1)),)


def _mix(layer: MixLinear, children: Tensor) -> tuple[Tensor]:
    return (layer.norm((children @ layer.blueprint).softmax(2).mT @ layer.links),)


_ROUTERS = {
    DynamicLinear: _dynamic,
    InvertedLinear: _inverted,
    EMLinear: _em,
    SelfRoutingLinear: _self_routing,
    EfficientLinear: _efficient,
    MixLinear: _mix,
}
