"""Copying, walking and evaluating any module, whatever it keeps and whichever of its parts are frozen."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn


def copy_model[Model: nn.Module](model: Model) -> Model:
    """`copy.deepcopy`, which would refuse a computed tensor on a layer, such as a kept activation."""
    computed = (tensor for layer in model.modules() for tensor in _tensors_in(vars(layer)) if not tensor.is_leaf)
    return copy.deepcopy(model, {id(tensor): tensor.detach().clone() for tensor in computed})


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


def agree(first: nn.Module, second: nn.Module, shape: tuple[int, ...]) -> bool:
    """Whether two modules give the same first output in evaluation mode, on random inputs of this shape."""
    inputs = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    outputs = []
    for module in (first, second):
        device = device_of(module)
        with torch.no_grad(), evaluating(module), fork_random_state(device):  # so both draw the same numbers, if any
            outputs.append(first_tensor(module(inputs.to(device, copy=True))).cpu())
    if outputs[0].shape != outputs[1].shape:
        return False
    return torch.allclose(outputs[0], outputs[1], rtol=1e-3, atol=1e-4, equal_nan=True)


def named_children(layer: nn.Module) -> list[tuple[str, nn.Module]]:
    """With a child as often as it is held, where torch's method would give it once."""
    return [(name, child) for name, child in layer.named_modules(remove_duplicate=False) if name and "." not in name]


def count_parameters(model: nn.Module) -> int:
    """The number of values. A lazy layer has none before its first call."""
    return sum(parameter.numel() for parameter in model.parameters() if not nn.parameter.is_lazy(parameter))


def device_of(model: nn.Module) -> torch.device:
    """That of its first tensor, or the CPU if it has none."""
    first = next(chain(model.parameters(), model.buffers()), None)
    return torch.device("cpu") if first is None else first.device


def first_tensor(value: Any) -> Tensor:
    """`value` itself, or the first item of a tuple, a list or a mapping."""
    while isinstance(value, tuple | list | Mapping) and value:
        value = next(iter(value.values() if isinstance(value, Mapping) else value))
    if not isinstance(value, Tensor):
        raise TypeError(f"A tensor is needed, or a tuple or a dict that starts with one, but got {type(value)}.")
    return value


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    """That of a function or of a module's `forward`. A built-in or a scripted function has none."""
    try:
        return inspect.signature(function.forward if isinstance(function, nn.Module) else function)
    except ValueError:
        return None


def takes_argument(function: Callable[..., Any], name: str) -> bool:
    signature = signature_of(function)
    return signature is not None and name in signature.parameters


def weights_that_reach(output: Tensor) -> set[Tensor]:
    """The leaves of its autograd graph."""
    visited = set()
    pending = [output.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in visited:
            visited.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return {node.variable for node in visited if hasattr(node, "variable")}


def overrides(module: nn.Module, base: type[nn.Module], method: str) -> bool:
    """Whether `module` is a `base` whose class has a `method` other than that of `base`."""
    return isinstance(module, base) and getattr(type(module), method) is not getattr(base, method)


def call_order(model: nn.Module, inputs: Tensor) -> list[nn.Module]:
    """The modules that `model` calls for these inputs in evaluation mode, as often as it calls them."""
    called: list[nn.Module] = []
    with ExitStack() as hooks, evaluating(model), torch.no_grad():
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_pre_hook(lambda module, _: called.append(module)))
        model(inputs)
    return called


@contextmanager
def keeping_modes(model: nn.Module) -> Iterator[None]:
    """After the block each layer has its own mode back, training or evaluation, so a frozen one stays frozen."""
    modes = [(layer, layer.training) for layer in model.modules()]
    try:
        yield
    finally:
        for layer, training in modes:  # parents first, since `train` sets their children too
            if layer.training != training:
                layer.train(training)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode while the block runs."""
    with keeping_modes(model):
        if any(layer.training for layer in model.modules()):
            model.eval()
        yield


def fork_random_state(device: torch.device) -> AbstractContextManager[Any]:
    """After this block, the random numbers of the CPU and of `device` go on as if it had not run."""
    if device.type == "cpu":
        return torch.random.fork_rng([])
    return torch.random.fork_rng([device], device_type=device.type)
