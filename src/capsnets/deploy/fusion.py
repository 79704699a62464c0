"""A copy of a model for inference, in which layers are fused. Each `Layer` says itself how it fuses."""

import copy
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsnets.nn.fused import FusedConv2d
from capsnets.nn.layer import Layer
from capsnets.ops._compat import has_hooks
from capsnets.utils.modules import named_children

_KNOWN_PACKAGES = ("capsnets.", "timm.", "torch.nn.modules.")
_TORCH_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_FUSION_METHODS = ("fuse", "fuse_into_previous", "fuse_into_next")


class _Slot(NamedTuple):
    """Where a layer stands: its parent, and its name there."""

    parent: nn.Module
    name: str
    takes_shortcut: bool = False

    def get(self) -> nn.Module:
        return getattr(self.parent, self.name)

    def set(self, layer: nn.Module) -> None:
        setattr(self.parent, self.name, layer)


def can_fuse(model: nn.Module) -> bool:
    """Whether it has no hooks, only ordinary weights on the CPU, and only layers that are known to be safe.

    Those are the layers of this library, torch and timm, and any `Layer` whose own class defines `fuse`. Other code
    may read a layer's attributes, or the maps between two layers.
    """
    if any(has_hooks(layer) or not _is_known(layer) for layer in model.modules()):
        return False
    return all(
        type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu and tensor.layout == torch.strided
        for tensor in (*model.parameters(), *model.buffers(), *fused_tensors(model))
    )


@torch.no_grad()
def fuse_model(model: nn.Module) -> nn.Module:
    """Computes what `model` does, which must be in evaluation mode. If `can_fuse` says no, it is `model` itself.

    It shares the layers that it leaves as they are, and is not for training, moving or saving.
    """
    if not can_fuse(model):
        return model
    fused = _fused_copy(model)
    # A `Sequential` within another lists its pairs a second time.
    neighbors = dict.fromkeys(pair for layer in _reachable_layers(fused) for pair in pairwise(_chain(layer)))
    for fuse_pair in (_fuse_into_previous, _fuse_into_next):
        for first, second in neighbors:
            replacements = fuse_pair(first, second)
            if replacements is not None:
                first.set(replacements[0])
                second.set(replacements[1])
    return fused


def fused_tensors(model: nn.Module) -> list[Tensor]:
    """The weights and statistics whose values `fuse_model` may take, and not read again."""
    tensors: list[Tensor] = []
    for layer in _reachable_layers(model):
        if _is_convolution(layer) or any(_declares(layer, method) for method in _FUSION_METHODS):
            tensors += [*layer.parameters(), *layer.buffers()]
            for part in layer.modules():
                tensors += [value for value in vars(part).values() if isinstance(value, Tensor)]
    return list(dict.fromkeys(tensors))


def _is_known(layer: nn.Module) -> bool:
    opts_in = isinstance(layer, Layer) and "fuse" in vars(type(layer))
    return opts_in or type(layer).__module__.startswith(_KNOWN_PACKAGES)


def _is_convolution(layer: nn.Module) -> bool:
    """Whether a neighbor may be fused into it. A subclass might compute something else."""
    return type(layer) in (FusedConv2d, nn.Conv2d)


def _declares(layer: nn.Module, attribute: str) -> bool:
    """Whether it overrides this attribute of `Layer`, and no subclass has replaced `forward` since."""
    if not isinstance(layer, Layer):
        return False
    for cls in type(layer).__mro__:
        if attribute in vars(cls):
            return cls is not Layer
        if "forward" in vars(cls):
            break
    return False


def _replaceable_children(layer: nn.Module) -> list[tuple[str, nn.Module]]:
    """The children with which it is known to do nothing but call them."""
    if isinstance(layer, Layer) and not layer.can_fuse_children:
        return []
    if type(layer) in _TORCH_CONTAINERS or type(layer).__module__.startswith("capsnets."):
        return named_children(layer)
    if isinstance(layer, Layer) and _declares(layer, "chain"):
        return [(name, getattr(layer, name)) for name in layer.chain]
    return []


def _reachable_layers(layer: nn.Module) -> Iterator[nn.Module]:
    """The layer itself, and all within it that may be replaced."""
    yield layer
    for _, child in _replaceable_children(layer):
        yield from _reachable_layers(child)


def _fused_copy(layer: nn.Module) -> nn.Module:
    """Fuse each layer by itself, within new containers. A layer that stands in two places is fused for each."""
    if isinstance(layer, Layer) and _declares(layer, "fuse"):
        fused = layer.fuse()
        if fused is not None:
            layer = fused
    children = _replaceable_children(layer)
    if not children:
        return layer
    container = copy.copy(layer)
    for name, value in vars(layer).items():
        if isinstance(value, dict):  # a module keeps its children in a dict, which the copy must not share
            vars(container)[name] = value.copy()
    for name, child in children:
        setattr(container, name, _fused_copy(child))
    return container


def _chain(parent: nn.Module) -> Iterator[_Slot]:
    """The layers in `parent` of which each takes the output of the one before, and is the only one to take it."""
    if type(parent) is nn.Sequential:
        slots = [_Slot(parent, name) for name, _ in named_children(parent)]
    elif isinstance(parent, Layer) and parent.can_fuse_children and _declares(parent, "chain"):
        slots = [_Slot(parent, name, parent.chain_takes_shortcut and name == parent.chain[-1]) for name in parent.chain]
    else:
        return
    for slot in slots:
        if type(slot.get()) is nn.Sequential:
            yield from _chain(slot.get())
        else:
            yield slot


def _fuse_into_previous(first: _Slot, second: _Slot) -> tuple[nn.Module, nn.Module] | None:
    conv = first.get()
    layer = second.get()
    if _is_convolution(conv) and isinstance(layer, Layer) and _declares(layer, "fuse_into_previous"):
        return layer.fuse_into_previous(conv, second.takes_shortcut)
    return None


def _fuse_into_next(first: _Slot, second: _Slot) -> tuple[nn.Module, nn.Module] | None:
    layer = first.get()
    conv = second.get()
    if _is_convolution(conv) and isinstance(layer, Layer) and _declares(layer, "fuse_into_next"):
        return layer.fuse_into_next(conv)
    return None
