"""How every routed layer of a network shares its capsules out, for one batch."""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from capsnets.nn.layer import Layer
from capsnets.nn.routed import RoutedConv2d
from capsnets.utils.modules import evaluating, overrides


class Routing(NamedTuple):
    couplings: Tensor
    """`[batch, children, parents]`, with the output's `H'` and `W'` after it in a convolutional layer."""
    votes: Tensor | None
    """`[batch, children, parents, out_dim]`, likewise, if they were asked for and the layer has any."""


def trace_routing(model: nn.Module, inputs: Any, *, votes: bool = False) -> dict[str, Routing]:
    """Run `model` in evaluation mode, and return each routed layer's couplings by the layer's name.

    They are differentiable, unless this is called under `torch.no_grad()`. A layer that is called several times gives
    those of its last call. A convolutional layer stands for the fully connected one within it.

    Args:
        model: any module that has this library's layers, such as a predictor's `to_module()`.
        inputs: a batch that it takes.
        votes: return the votes too, which can take far more memory than the model itself does.
    """
    calls: dict[str, tuple[Layer, Any, Any]] = {}

    def record(name: str, layer: Layer, args: Any, kwargs: Any) -> None:
        calls[name] = layer, args, kwargs

    routings = {}
    with evaluating(model):
        with ExitStack() as hooks:
            for name, layer in model.named_modules():
                if overrides(layer, Layer, "couplings"):
                    hooks.enter_context(layer.register_forward_pre_hook(partial(record, name), with_kwargs=True))
            model(inputs)
        inner_routers = {layer.router for layer, _, _ in calls.values() if isinstance(layer, RoutedConv2d)}
        for name, (layer, args, kwargs) in calls.items():
            couplings = None if layer in inner_routers else layer.couplings(*args, **kwargs)
            if couplings is not None:
                routings[name] = Routing(couplings, layer.dense_votes(*args, **kwargs) if votes else None)
    return routings
