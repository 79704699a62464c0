"""Registers kernels with `torch.library`, without importing them."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capsnets.ops._compat import needs_dispatcher
from capsnets.ops.dispatch import (
    building,
    can_use_kernel,
    differentiate_definition,
    is_on_gpu,
    retry_backward_without_kernels,
    retry_without_kernels,
)
from capsnets.ops.precision import without_autocast


class Gradient(NamedTuple):
    """An operator's `setup_context` and `backward` functions, as `torch.library.register_autograd` takes them."""

    save: Callable[..., None]
    backward: Callable[..., tuple[Tensor | None, ...]]


def define_operator(
    name: str, schema: str, cpu_module: str, outputs_like: Callable[..., Any], gradient: Gradient | None = None
) -> Callable[..., Any]:
    """Define `torch.ops.capsnets.<name>`, and return a function that calls it.

    That function calls the kernel directly unless a compiler, a profiler or a dispatch mode has to see the operator.

    Args:
        name: the operator's name.
        schema: its arguments and results, as `torch.library.define` takes them.
        cpu_module: the module whose function `name` is the CPU kernel. The Triton kernel, if any, is in the module
            that has "gpu" for its "cpu". The first call imports it.
        outputs_like: returns empty tensors with the shapes and strides of the kernel's results.
        gradient: how to differentiate it, if it can be.
    """

    @cache
    def kernel(device: str) -> Callable[..., Any]:
        with building(device):
            module = import_module(cpu_module.removesuffix("cpu") + device)
        return getattr(module, name)

    def run_kernel(*operands: Any) -> Any:
        first = operands[0] if operands[0] is not None else operands[1]
        if not is_on_gpu(first):
            return kernel("cpu")(*operands)
        with without_autocast(first):  # the kernel computes in the operands' dtypes
            return kernel("gpu")(*operands)

    def run_and_save(ctx: Any, *operands: Any) -> Any:
        assert gradient
        gradient.save(ctx, operands, output := run_kernel(*operands))
        return output

    qualified_name = f"capsnets::{name}"
    run_recorded = run_kernel
    torch.library.define(qualified_name, schema)
    torch.library.impl(qualified_name, ("cpu", "cuda"), run_kernel)
    torch.library.register_fake(qualified_name, outputs_like)
    if gradient:
        backward = retry_backward_without_kernels(gradient.backward)
        torch.library.register_autograd(qualified_name, backward, setup_context=gradient.save)
        methods = {"forward": staticmethod(run_and_save), "backward": staticmethod(backward)}
        function: Any = type(name, (torch.autograd.Function,), methods)
        run_recorded = function.apply
    registered = getattr(torch.ops.capsnets, name).default

    def call(*operands: Any) -> Any:
        if needs_dispatcher(operands):  # avoided otherwise, as the dispatcher takes as long as a small layer
            return registered(*operands)
        return (run_recorded if torch.is_grad_enabled() else run_kernel)(*operands)

    return call


def define_primitive(
    definition: Callable[..., Tensor],
    operands: str,
    cpu_module: str,
    output_like: Callable[..., Tensor],
    limits: Callable[..., dict[str, Any]],
) -> Callable[..., Tensor]:
    """`definition`, or its kernel where that applies. For kernels whose backward pass needs only their operands.

    Args:
        definition: the primitive in plain PyTorch. The operator takes its name.
        operands: its arguments as in a schema, such as "Tensor poses, float eps", with the tensors first.
        cpu_module: has a function of `definition`'s name, and one with `_backward` after it, which takes the
            output's gradient and the operands, and returns a list of the tensors' gradients. All are contiguous.
        output_like: takes the operands, and returns an empty tensor with the shape and strides of the result.
        limits: takes the operands, and returns the keyword arguments for `can_use_kernel`.
    """
    name = definition.__name__
    count = operands.count("Tensor")
    backward = define_operator(
        f"{name}_backward",
        f"(Tensor output_grad, {operands}) -> Tensor[]",
        cpu_module,
        lambda _, *inputs: [tensor.new_empty(tensor.shape) for tensor in inputs[:count]],
    )

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:count])
        ctx.options = inputs[count:]

    def differentiate(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        options = ctx.options
        if torch.is_grad_enabled():
            grads = differentiate_definition(lambda *aliases: definition(*aliases, *options), tensors, output_grad)
        else:
            grads = backward(output_grad, *tensors, *options)
        return *grads, *[None] * len(options)

    forward = define_operator(name, f"({operands}) -> Tensor", cpu_module, output_like, Gradient(save, differentiate))

    @retry_without_kernels
    def run(*inputs: Any) -> Tensor:
        return (forward if can_use_kernel(*inputs[:count], **limits(*inputs)) else definition)(*inputs)

    return run
