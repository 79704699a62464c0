"""A copy of a model for inference, with each batch norm folded into the convolution beside it."""

import copy
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from capsnets.models.classification.resnet import ResidualBlock
from capsnets.nn import CapsuleBatchNorm, PreActivated, PTConv2d, ScalarConv2d
from capsnets.nn.drop_in import DropIn
from capsnets.nn.norm import ActivatedBatchNorm
from capsnets.ops._compat import has_hooks
from capsnets.ops.batch_norm.activations import activate
from capsnets.ops.batch_norm.definition import scale_and_shift
from capsnets.ops.pt.frozen import FrozenPT
from capsnets.utils.modules import named_children

Place = tuple[nn.Module, str]
"""A layer's parent, and its name there."""

_KNOWN_PACKAGES = ("capsnets.", "timm.", "torch.nn.modules.")
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_FOLDED = (PTConv2d, ScalarConv2d, nn.Conv2d, CapsuleBatchNorm, ActivatedBatchNorm)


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


def can_fold(model: nn.Module) -> bool:
    """Whether it has no hooks, and only layers of this library, torch and timm, with ordinary weights on the CPU.

    Any other code may read a layer's attributes, or the maps between two layers.
    """
    return all(
        type(layer).__module__.startswith(_KNOWN_PACKAGES) and not has_hooks(layer) for layer in model.modules()
    ) and all(
        type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu
        for tensor in chain(model.parameters(), model.buffers())
    )


@torch.no_grad()
def fold(model: nn.Module) -> nn.Module:
    """Computes what `model` does, which must be in evaluation mode. If `can_fold` says no, it is `model` itself.

    It shares the layers that it leaves as they are, and is not for training, moving or saving.
    """
    if not can_fold(model):
        return model
    folded = _copy_containers(model)
    chains = [_chain(layer) for layer in _own_layers(folded) if type(layer) in (nn.Sequential, ResidualBlock)]
    neighbours = list(dict.fromkeys(pair for places in chains for pair in pairwise(places)))
    for merge in (_fold_backward, _fold_forward):
        for first, second in neighbours:
            merge(first, second)
    return folded


def folded_tensors(model: nn.Module) -> list[Tensor]:
    """The weights and statistics whose values `fold` may take, and not read again."""
    layers = (layer for layer in _own_layers(model) if type(layer) in _FOLDED)
    return [tensor for layer in layers for tensor in chain(layer.parameters(), layer.buffers())]


def _is_container(layer: nn.Module) -> bool:
    """Whether its children may be replaced: it is known to do nothing with them but call them."""
    return type(layer) in _CONTAINERS or (type(layer).__module__.startswith("capsnets.") and type(layer) is not DropIn)


def _own_layers(layer: nn.Module) -> Iterator[nn.Module]:
    yield layer
    if _is_container(layer):
        for child in layer.children():
            yield from _own_layers(child)


def _copy_containers(layer: nn.Module) -> nn.Module:
    """New containers, with frozen convolutions. A layer that stands in two places gets a copy for each."""
    if run := _freeze(layer):
        return Frozen(run)
    if type(layer) is PreActivated:
        return nn.Sequential(_copy_containers(layer.norm), _copy_containers(layer.conv))
    if not _is_container(layer):
        return layer
    new = copy.copy(layer)
    vars(new).update({name: table.copy() for name, table in vars(layer).items() if isinstance(table, dict)})
    for name, child in named_children(layer):
        setattr(new, name, _copy_containers(child))
    return new


def _chain(parent: nn.Module) -> Iterator[Place]:
    """Layers of which each takes the output of the one before, and is the only one to take it."""
    names = ("first", "second", "norm") if type(parent) is ResidualBlock else dict(named_children(parent))
    for name in names:
        layer = getattr(parent, name)
        yield from _chain(layer) if type(layer) is nn.Sequential else [(parent, name)]


def _freeze(layer: nn.Module) -> FrozenPT | None:
    if type(layer) is ScalarConv2d:
        return FrozenPT(None, layer.weight.detach().unsqueeze(0), layer.stride, layer.padding, (1, 1))
    if type(layer) is PTConv2d and layer.is_plain:
        prediction, tuning = (weight.detach() for weight in layer.weights[:2])
        return FrozenPT(prediction.squeeze((3, 4)), tuning, layer.stride, layer.padding, layer.dilation)
    return None


def _fold_backward(first: Place, second: Place) -> None:
    """A norm into the convolution before it."""
    conv, norm = getattr(*first), getattr(*second)
    if isinstance(conv, Frozen) and type(norm) is CapsuleBatchNorm and norm.is_plain:
        fuses = norm.activation == "relu" and not isinstance(second[0], ResidualBlock)  # which adds a shortcut first
        conv.run = conv.run.then(*_as_affine(norm), relu=fuses)
        setattr(*second, nn.Identity() if fuses else _FoldedNorm(norm.activation))
    elif type(conv) is nn.Conv2d and type(norm) is ActivatedBatchNorm and norm.is_plain:
        setattr(*first, nn.utils.fuse_conv_bn_eval(conv, norm.bn))
        setattr(*second, _FoldedNorm(norm.activation))


def _fold_forward(first: Place, second: Place) -> None:
    """A norm and its ReLU into the convolution after it, which applies them as it reads its input."""
    norm, conv = getattr(*first), getattr(*second)
    is_activation = type(norm) is CapsuleBatchNorm and norm.is_plain and norm.activation == "relu"
    if is_activation and isinstance(conv, Frozen) and conv.run.prediction is not None:
        conv.run = conv.run.after(*_as_affine(norm))
        setattr(*first, nn.Identity())


def _as_affine(norm: Any) -> tuple[Tensor, Tensor]:
    return scale_and_shift(norm.weight, norm.bias, norm.running_mean, norm.running_var, norm.eps)
