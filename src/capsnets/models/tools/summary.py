"""What a model costs, layer by layer."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from capsnets.models import Network
from capsnets.models.creation import ModelSource, resolve_model
from capsnets.models.tools.macs import is_counted_whole, record_macs
from capsnets.nn.layer import Macs
from capsnets.ops.checks import as_pair, check_positive
from capsnets.utils.memory import record_saved_bytes
from capsnets.utils.modules import copy_model, count_parameters, first_tensor

_TIMED_PASSES = 3


@dataclass(frozen=True)
class LayerSummary:
    """One layer. MACs are for one image; time and memory are for the batch, in training mode on the CPU."""

    name: str
    kind: str
    output_shape: tuple[int, ...]
    parameters: int
    macs: int
    paper_macs: int
    """`macs`, plus 2 per normalized value and 1 per biased capsule value, as in the paper's tables."""
    forward_ms: float
    saved_bytes: int
    """What the layer keeps for backward, beyond weights and what earlier layers keep."""


@dataclass(frozen=True)
class Summary:
    """A row for each call of a layer, and their sum, whose parameters include those that no layer holds."""

    layers: list[LayerSummary]
    total: LayerSummary


def summary(
    model: ModelSource,
    num_classes: int | None = None,
    in_channels: int = 3,
    image_size: int | tuple[int, int] | None = None,
    batch_size: int = 8,
    *,
    inputs: Tensor | None = None,
    **options: Any,
) -> Summary:
    """Measure each layer of a model on a batch of random images.

    Args:
        model: what `create_model` takes, or any `torch.nn.Module`, of which a copy is measured.
        num_classes: as for `create_model`, like `in_channels`, `image_size` and `options`. A `Network` has its own.
        batch_size: the number of images that are timed.
        inputs: a batch to use in their place, for a module that takes something else, such as capsules.
    """
    check_positive("summary", batch_size=batch_size)
    info = resolve_model(model)
    if info.module is not None:
        info.resolve_options(options)  # which refuses any
        network = copy_model(info.module).cpu()
        shape = (in_channels, *as_pair("summary", "image_size", image_size or Network.default_side))
    else:
        network = info.create(num_classes, in_channels, image_size, options)
    if isinstance(network, Network):
        shape = (network.problem.in_channels, *network.problem.image_size)
    inputs = torch.randn(batch_size, *shape) if inputs is None else inputs.cpu()

    network.train()
    names = dict(_named_modules(network, ""))
    few_inputs = inputs[:2]  # counting is slow, but a batch norm needs two
    with record_macs(list(names), len(few_inputs)) as macs:
        _forward(network, few_inputs)
    listed = {module: name for module, name in names.items() if _has_row(module, macs)}
    passes, output_shapes = zip(*(_measure(network, inputs, listed, macs) for _ in range(_TIMED_PASSES)), strict=True)
    layers = [min(attempts, key=lambda layer: layer.forward_ms) for attempts in zip(*passes, strict=False)]
    costs = ("macs", "paper_macs", "forward_ms", "saved_bytes")
    totals = {cost: sum(getattr(layer, cost) for layer in layers) for cost in costs}
    return Summary(layers, LayerSummary("total", info.name, output_shapes[0], count_parameters(network), **totals))


def _named_modules(module: nn.Module, name: str) -> Iterator[tuple[nn.Module, str]]:
    """All modules with their names, but for those within one that is counted whole."""
    yield module, name
    if not is_counted_whole(module):
        for child_name, child in module.named_children():
            yield from _named_modules(child, f"{name}.{child_name}".lstrip("."))


def _has_row(module: nn.Module, macs: dict[nn.Module, Macs]) -> bool:
    """A parent has one only if it multiplies between its children's calls, as attention does."""
    if is_counted_whole(module):
        return not isinstance(module, nn.Identity)
    return any(macs.get(module, Macs()))


def _forward(model: nn.Module, inputs: Tensor) -> tuple[int, ...]:
    """Run the model and any decoder, and return the shape of the output."""
    outputs = model.forward_all(inputs) if isinstance(model, Network) else model(inputs)
    return tuple(first_tensor(outputs).shape)


def _measure(
    model: nn.Module, inputs: Tensor, names: dict[nn.Module, str], macs: dict[nn.Module, Macs]
) -> tuple[list[LayerSummary], tuple[int, ...]]:
    """A row for each call of the layers in `names`, and the output's shape.

    A layer's first row has its parameters and all its MACs.
    """
    rows: list[LayerSummary] = []
    seen: set[nn.Module] = set()
    started = 0.0

    def start(*_: Any) -> None:
        nonlocal started
        started = time.perf_counter()

    def finish(layer: nn.Module, _inputs: Any, output: Any) -> None:
        milliseconds = 1000 * (time.perf_counter() - started)
        is_first = layer not in seen
        seen.add(layer)
        work = macs.get(layer, Macs()) if is_first else Macs()
        weights = layer.parameters(recurse=is_counted_whole(layer)) if is_first else ()
        rows.append(
            LayerSummary(
                name=names[layer],
                kind=type(layer).__name__.lstrip("_"),
                output_shape=tuple(first_tensor(output).shape),
                parameters=sum(weight.numel() for weight in weights),
                macs=work.weights,
                paper_macs=work.weights + work.elementwise,
                forward_ms=milliseconds,
                saved_bytes=sum(saved),
            )
        )
        saved.clear()
        start()

    with ExitStack() as hooks, torch.enable_grad(), record_saved_bytes(model) as saved:
        for layer in names:
            hooks.enter_context(layer.register_forward_pre_hook(start))
            hooks.enter_context(layer.register_forward_hook(finish))
        output_shape = _forward(model, inputs)
    return rows, output_shape
