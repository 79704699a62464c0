"""The released routed layers, from checkouts that lie side by side in one folder."""

import importlib
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from capsnets.nn import DynamicLinear, EMLinear, InvertedLinear, RoutedConv2d, SelfRoutingLinear

ADAMBIELSKI, APPLE, SR_CAPSNET = "CapsNet-pytorch", "ml-capsules-inverted-attention-routing", "SR-CapsNet"


class Peer(NamedTuple):
    module: nn.Module
    arrange: Callable[[Tensor], Tensor]
    """From our poses or activations to their layout."""
    run: Callable[..., Tensor | tuple[Tensor, ...]]


def checkouts_with(layer: nn.Module) -> list[str]:
    """The checkouts that have this kind of layer."""
    slides = isinstance(layer, RoutedConv2d)
    kind = type(layer.router if slides else layer)
    names = {DynamicLinear: [SR_CAPSNET] if slides else [ADAMBIELSKI, SR_CAPSNET], InvertedLinear: [APPLE]}
    return [SR_CAPSNET] if kind in (EMLinear, SelfRoutingLinear) else names.get(kind, [])


def load_peer(checkout: Path, layer: nn.Module) -> Peer:
    """Their layer of the same sizes as ours."""
    sys.path.insert(0, str(checkout))
    warnings.simplefilter("ignore")  # they use deprecated calls
    return {ADAMBIELSKI: _adambielski, APPLE: _apple, SR_CAPSNET: _sr_capsnet}[checkout.name](layer)


def _adambielski(layer: DynamicLinear) -> Peer:
    code = importlib.import_module("net")
    routing = code.AgreementRouting(layer.in_capsules, layer.out_capsules, layer.iterations - 1)  # it counts updates
    theirs = code.CapsLayer(layer.in_capsules, layer.in_dim, layer.out_capsules, layer.out_dim, routing)
    return Peer(theirs, lambda poses: poses, theirs)


def _apple(layer: nn.Module) -> Peer:
    code, router = importlib.import_module("src.layers"), getattr(layer, "router", layer)
    sizes = (layer.in_capsules, layer.in_dim, layer.out_capsules, layer.out_dim)
    if router is layer:
        theirs = code.CapsuleFC(*sizes, router.pose == "matrix", 0.0)
    else:
        theirs = code.CapsuleCONV(*sizes, layer.kernel_size[0], layer.stride[0], router.pose == "matrix", 0.0)

    def run(poses: Tensor) -> Tensor:
        parents = None
        for step in range(router.iterations):
            parents = theirs(poses, step, parents)
        return parents

    return Peer(theirs, lambda poses: poses.movedim(2, -1), run)


def _sr_capsnet(layer: nn.Module) -> Peer:
    """It has only convolutional layers, so a set becomes a 1x1 map."""
    code, router = importlib.import_module("modules"), getattr(layer, "router", layer)
    window = (1, 1, 0) if router is layer else (layer.kernel_size[0], layer.stride[0], layer.padding[0])
    types, dims = (layer.in_capsules, layer.out_capsules), (layer.in_dim, layer.out_dim)

    def arrange(tensor: Tensor) -> Tensor:
        return tensor.flatten(1)[..., None, None] if router is layer else tensor.flatten(1, -3)

    if isinstance(router, DynamicLinear):
        theirs = code.DynamicRouting2d(*types, *dims, *window, iters=router.iterations)
        return Peer(theirs, arrange, theirs)
    if isinstance(router, EMLinear):
        theirs = code.EmRouting2d(*types, layer.in_dim, *window, iters=router.iterations)
    else:
        theirs = code.SelfRouting2d(*types, *dims, *window, pose_out=True)
    return Peer(theirs, arrange, lambda poses, activations: theirs(activations, poses))
