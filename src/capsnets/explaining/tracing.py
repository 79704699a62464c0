"""What a model's layers make of a batch."""

import math
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from capsnets.models import Network
from capsnets.nn.layer import Layer
from capsnets.nn.routed import Activated
from capsnets.utils.modules import first_tensor, overrides


class CapsuleMap(NamedTuple):
    layer: str
    dim: int
    lengths: Tensor
    """`[batch, capsules, H, W]`; the activations, where capsules have them."""


class ClassRouting(NamedTuple):
    layer: str
    couplings: Tensor
    """`[batch, H, W, children there, classes]`. Where the children have no one position, `H` and `W` are 1."""


class Trace(NamedTuple):
    maps: list[CapsuleMap]
    """In the order in which they were made."""
    routings: list[ClassRouting]
    """Those to the classes."""


def trace(model: Network, images: Tensor) -> Trace:
    """Run `model` on normalized images `[batch, channels, H, W]`."""
    maps: list[CapsuleMap] = []
    rotated_maps: list[CapsuleMap] = []  # SOVNET's, which have an axis of four rotations
    class_layers: dict[str, tuple[Layer, Any]] = {}

    def record(name: str, layer: Any, inputs: tuple[Any, ...], output: Any) -> None:
        poses = _poses(output)
        if poses is None or len(poses) != len(images) or any(output is given for given in inputs):
            return
        if poses.ndim >= 5 and poses.shape[2] > 1 and min(poses.shape[-2:]) > 1:
            lengths = poses.float().norm(dim=2) if isinstance(output, Tensor) else output[1].float()
            if poses.ndim == 5:
                maps.append(CapsuleMap(name, poses.shape[2], lengths))
            else:
                rotated_maps.append(CapsuleMap(name, poses.shape[2], lengths.amax(2)))
        gives_class_capsules = poses.ndim == 3 and poses.shape[1] == model.problem.num_classes
        if gives_class_capsules and overrides(layer, Layer, "couplings"):
            is_innermost = not any(inner.startswith(f"{name}.") for inner in class_layers)
            if is_innermost:
                class_layers[name] = layer, inputs

    if not any(isinstance(layer, Layer) and layer.has_capsules for layer in model.modules()):
        return Trace([], [])
    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        model(images)
    routings = [_class_routing(name, layer, inputs) for name, (layer, inputs) in class_layers.items()]
    # Where capsules have rotations, the maps with one axis less are those of inner layers, and hold no poses.
    return Trace(rotated_maps or maps, [routing for routing in routings if routing is not None])


def _poses(value: Any) -> Tensor | None:
    return value.poses if isinstance(value, Activated) else value if isinstance(value, Tensor) else None


def _class_routing(name: str, layer: Layer, inputs: tuple[Any, ...]) -> ClassRouting | None:
    couplings = layer.couplings(*inputs)
    if couplings is None:
        return None
    children = first_tensor(inputs)
    has_positions = children.ndim == 5 and couplings.shape[1] == children.shape[1] * math.prod(children.shape[3:])
    grid = children.shape[3:] if has_positions else (1, 1)
    return ClassRouting(name, couplings.float().unflatten(1, (*grid, -1)))
