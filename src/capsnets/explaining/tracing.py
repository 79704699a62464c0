"""What a model's layers make of a batch."""

import math
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from capsnets.nn.norm import ActivatedBatchNorm
from capsnets.nn.routed import Activated


class CapsuleMap(NamedTuple):
    layer: str
    dim: int
    lengths: Tensor
    """`[batch, capsules, H, W]`; the activations, where capsules have them."""


class Routing(NamedTuple):
    layer: str
    couplings: Tensor
    """`[batch, H, W, children there, classes]`. Where the children have no one place, `H` and `W` are 1."""


class Trace(NamedTuple):
    maps: list[CapsuleMap]
    """In the order in which they were made."""
    routings: list[Routing]
    """Those to the classes."""


def trace(model: Any, images: Tensor) -> Trace:
    maps, turned, routed = list[CapsuleMap](), list[CapsuleMap](), dict[str, Any]()

    def record(name: str, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        poses = _poses(output)
        if poses is None or len(poses) != len(images) or output is inputs[0]:
            return
        if poses.ndim >= 5 and poses.shape[2] > 1 and min(poses.shape[-2:]) > 1:
            lengths = poses.float().norm(dim=2) if isinstance(output, Tensor) else output[1].float()
            if poses.ndim == 5:
                maps.append(CapsuleMap(name, poses.shape[2], lengths))
            else:
                turned.append(CapsuleMap(name, poses.shape[2], lengths.amax(2)))
        is_class_layer = poses.ndim == 3 and poses.shape[1] == model.problem.num_classes and hasattr(layer, "couplings")
        if is_class_layer and not any(inner.startswith(f"{name}.") for inner in routed):
            routed[name] = layer, inputs

    with ExitStack() as hooks:
        kinds = {type(layer) for layer in model.modules()} - {ActivatedBatchNorm}  # which the CNNs use too
        has_capsules = any(kind.__module__.startswith("capsnets.nn") for kind in kinds)
        for name, layer in model.named_modules() if has_capsules else ():
            hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        model(images)
    # Where capsules have turns, the maps with one axis less are those of inner layers, and hold no poses.
    maps = turned or maps
    return Trace(maps, [_routing(name, layer, inputs) for name, (layer, inputs) in routed.items()])


def _poses(value: Any) -> Tensor | None:
    return value.poses if isinstance(value, Activated) else value if isinstance(value, Tensor) else None


def _routing(name: str, layer: Any, inputs: tuple[Any, ...]) -> Routing:
    couplings, children = layer.couplings(*inputs).float(), _poses(inputs[0])
    assert children is not None
    is_placed = children.ndim == 5 and couplings.shape[1] == children.shape[1] * math.prod(children.shape[3:])
    return Routing(name, couplings.unflatten(1, (*(children.shape[3:] if is_placed else (1, 1)), -1)))
