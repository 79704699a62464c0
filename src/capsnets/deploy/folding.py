"""A copy of a model for inference, with each batch norm folded into the convolution before it."""

import copy
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from capsnets.models.kits import FeatureBatchNorm
from capsnets.models.resnet import ResidualBlock
from capsnets.nn import CapsuleBatchNorm, PreActivated, PTConv2d, ScalarConv2d
from capsnets.ops.batch_norm.activations import activate
from capsnets.ops.batch_norm.definition import scale_and_shift
from capsnets.ops.pt.frozen import FrozenPT

Place = tuple[nn.Module, str]
"""A layer's parent, and its name there."""


class Frozen(nn.Module):
    """A convolution whose weights no longer change, with the norms that it has taken in."""

    def __init__(self, run: FrozenPT) -> None:
        super().__init__()
        self.run = run

    def forward(self, capsules: Tensor) -> Tensor:
        return self.run(capsules)


class _FoldedNorm(nn.Module):
    """What is left of a norm. Its input is its convolution's alone, so it works in place."""

    def __init__(self, activation: str | None) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, inputs: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if shortcut is not None:
            inputs += shortcut
        return activate(inputs, self.activation)


@torch.no_grad()
def fold(model: nn.Module) -> nn.Module:
    """Computes what `model` does in evaluation mode. The copy is not for training, moving or saving."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, PreActivated):
                setattr(parent, name, nn.Sequential(layer.norm, layer.conv))
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if run := _freeze(layer):
                setattr(parent, name, Frozen(run))
    chains = [list(_chain(module)) for module in model.modules() if isinstance(module, nn.Sequential | ResidualBlock)]
    neighbours = list(dict.fromkeys(pair for chain in chains for pair in pairwise(chain)))
    for merge in (_fold_backward, _fold_forward):
        for first, second in neighbours:
            merge(first, second)
    return model


def _chain(module: nn.Module) -> Iterator[Place]:
    """Layers of which each takes the output of the one before, and is the only one to take it."""
    names = ("first", "second", "norm") if isinstance(module, ResidualBlock) else module._modules
    for name in names:
        layer = getattr(module, name)
        yield from _chain(layer) if isinstance(layer, nn.Sequential) else [(module, name)]


def _freeze(layer: nn.Module) -> FrozenPT | None:
    if type(layer) is ScalarConv2d:
        return FrozenPT(None, layer.weight.unsqueeze(0), layer.stride, layer.padding, (1, 1))
    if type(layer) is PTConv2d and layer.is_plain:
        return FrozenPT(layer.weights[0].squeeze((3, 4)), layer.weights[1], layer.stride, layer.padding, layer.dilation)
    return None


def _fold_backward(first: Place, second: Place) -> None:
    """A norm into the convolution before it."""
    conv, norm = getattr(*first), getattr(*second)
    if isinstance(conv, Frozen) and type(norm) is CapsuleBatchNorm:
        fuses = norm.activation == "relu" and not isinstance(second[0], ResidualBlock)  # which adds a shortcut first
        conv.run = conv.run.then(*_as_affine(norm), relu=fuses)
        setattr(*second, nn.Identity() if fuses else _FoldedNorm(norm.activation))
    elif type(conv) is nn.Conv2d and type(norm) is FeatureBatchNorm:
        setattr(*first, nn.utils.fuse_conv_bn_eval(conv, norm))
        setattr(*second, _FoldedNorm(norm.activation))


def _fold_forward(first: Place, second: Place) -> None:
    """A norm and its ReLU into the convolution after it, which applies them as it reads its input."""
    norm, conv = getattr(*first), getattr(*second)
    is_activation = type(norm) is CapsuleBatchNorm and norm.activation == "relu"
    if is_activation and isinstance(conv, Frozen) and conv.run.prediction is not None:
        conv.run = conv.run.after(*_as_affine(norm))
        setattr(*first, nn.Identity())


def _as_affine(norm: Any) -> tuple[Tensor, Tensor]:
    return scale_and_shift(norm.weight, norm.bias, norm.running_mean, norm.running_var, norm.eps)
