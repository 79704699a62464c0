"""What a model costs, layer by layer."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from capsnets.models.registry import create_model
from capsnets.models.tools.macs import Macs, count_macs, counts_as_one
from capsnets.ops.checks import check_positive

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
    layers: list[LayerSummary]
    total: LayerSummary


def summary(
    name: str,
    num_classes: int | None = None,
    in_channels: int = 3,
    image_size: int | tuple[int, int] | None = None,
    batch_size: int = 8,
    **options: Any,
) -> Summary:
    """Build a model as `create_model` does, and measure each layer on a batch of random images."""
    check_positive("summary", batch_size=batch_size)
    model = create_model(name, num_classes, in_channels, image_size, **options)
    images = torch.randn(batch_size, in_channels, *model.problem.image_size)
    passes = [_measure(model, images) for _ in range(_TIMED_PASSES)]
    layers = [
        min(attempts, key=lambda layer: layer.forward_ms) for attempts in zip(*(own for own, _ in passes), strict=True)
    ]
    costs = ("macs", "paper_macs", "forward_ms", "saved_bytes")
    totals = {cost: sum(getattr(layer, cost) for layer in layers) for cost in costs}
    totals["parameters"] = sum(parameter.numel() for parameter in model.parameters())  # some lie between layers
    return Summary(layers, LayerSummary("total", name, passes[0][1], **totals))


@contextmanager
def record_saved_bytes(model: nn.Module) -> Iterator[list[int]]:
    """Collect the size of each block of memory that autograd keeps, apart from `model`'s weights."""
    sizes: list[int] = []
    kept = [tensor.untyped_storage() for tensor in model.state_dict().values()]
    seen = {storage.data_ptr() or id(storage) for storage in kept}

    def record(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if (address := storage.data_ptr() or id(storage)) not in seen:  # the meta device has no addresses
            seen.add(address)
            sizes.append(storage.nbytes())
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        yield sizes


def _layers(module: nn.Module, name: str) -> Iterator[tuple[nn.Module, str]]:
    """The modules that do the work, with their names."""
    if list(module.children()) and not counts_as_one(module):
        for child_name, child in module.named_children():
            yield from _layers(child, f"{name}.{child_name}".lstrip("."))
    elif not isinstance(module, nn.Identity):
        yield module, name


def _first_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else value[0]


def _measure(model: Any, images: Tensor) -> tuple[list[LayerSummary], tuple[int, ...]]:
    """The layers, and the shape of the model's output."""
    names = dict(_layers(model, ""))
    layers: list[LayerSummary] = []
    started = 0.0

    def start(*_: Any) -> None:
        nonlocal started
        started = time.perf_counter()

    def finish(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        milliseconds = 1000 * (time.perf_counter() - started)
        given, output = (_first_tensor(value) for value in (inputs[0], output))
        repeats = any(earlier.name == names[layer] for earlier in layers)  # as in concurrent routing
        macs = Macs() if repeats else count_macs(layer, given.shape, output.shape)
        macs = Macs(*(count * len(output) // len(images) for count in macs))  # some layers take capsules as samples
        parameters = 0 if repeats else sum(parameter.numel() for parameter in layer.parameters())
        kind = type(layer).__name__.lstrip("_")
        layers.append(
            LayerSummary(
                names[layer], kind, tuple(output.shape), parameters, macs.weights, sum(macs), milliseconds, sum(saved)
            )
        )
        saved.clear()

    with ExitStack() as hooks, torch.enable_grad(), record_saved_bytes(model) as saved:
        for layer in names:
            hooks.enter_context(layer.register_forward_pre_hook(start))
            hooks.enter_context(layer.register_forward_hook(finish))
        outputs = model.reconstruct(images).scores if getattr(model, "decoder", None) else model(images)
    return layers, tuple(outputs.shape)
