"""Counting each layer's multiplications: by the layer's own rule, or else by torch's FLOP counter."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from capsnets.nn.layer import Layer, Macs
from capsnets.utils.modules import first_tensor, overrides


def is_counted_whole(module: nn.Module) -> bool:
    """Whether it has no children, or a rule that covers them."""
    has_rule = overrides(module, Layer, "count_macs")
    return has_rule or next(module.children(), None) is None


@contextmanager
def record_macs(modules: list[nn.Module], batch_size: int) -> Iterator[dict[nn.Module, Macs]]:
    """Collect the work per sample of each of `modules`, over all its calls and without that of the others within it.

    A routed layer's votes count once, as in the papers, however often concurrent routing calls it.
    """
    totals: dict[nn.Module, Macs] = {}
    measured: Counter[nn.Module] = Counter()
    running: list[nn.Module] = []
    flops_so_far = 0

    def charge_running_module() -> None:
        nonlocal flops_so_far
        flops = counter.get_total_flops()
        if running:
            measured[running[-1]] += flops - flops_so_far
        flops_so_far = flops

    def start(module: nn.Module, _inputs: Any) -> None:
        charge_running_module()
        running.append(module)

    def finish(module: nn.Module, inputs: Any, output: Any) -> None:
        charge_running_module()
        running.pop()
        macs = _macs_of_call(module, inputs, output, measured.pop(module, 0) // 2)
        if module in totals and _has_votes(module):
            return
        earlier = totals.get(module, Macs())
        totals[module] = Macs(*(old + new // batch_size for old, new in zip(earlier, macs, strict=True)))

    with ExitStack() as hooks, FlopCounterMode(display=False) as counter:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(start))
            hooks.enter_context(module.register_forward_hook(finish))
        yield totals


def _macs_of_call(module: nn.Module, inputs: Any, output: Any, measured: int) -> Macs:
    """For the whole batch of this call, in which some layers count capsules as samples."""
    if isinstance(module, nn.BatchNorm2d):
        return Macs(elementwise=2 * math.prod(output.shape))
    if not isinstance(module, Layer):
        return Macs(measured)
    if not is_counted_whole(module):  # what it does between its children is routing
        has_weights = any(weight.ndim > 1 for weight in module.parameters(recurse=False))
        return Macs(measured if has_weights else 0)
    output_shape = first_tensor(output).shape
    macs = module.count_macs(first_tensor(inputs).shape, output_shape)
    return Macs(measured) if macs is None else Macs(*(count * output_shape[0] for count in macs))


def _has_votes(module: nn.Module) -> bool:
    return any(isinstance(layer, Layer) and "votes" in layer.weight_matrices().values() for layer in module.modules())
