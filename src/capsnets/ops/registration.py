"""Registers kernels with `torch.library`, without importing them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from capsnets.ops.dispatch import differentiate_definition, is_on_gpu, kernels_take
from capsnets.ops.precision import without_autocast


def define_operator(name: str, schema: str, cpu_module: str, outputs_like: Callable[..., Any]) -> Any:
    """Define `torch.ops.capsnets.<name>`.

    Args:
        cpu_module: the module whose function `name` is the CPU kernel. The Triton kernel, if any, is in the module
            that has "gpu" for its "cpu". The first call imports it.
        outputs_like: returns empty tensors with the shapes and strides of the kernel's results.
    """

    def run_kernel(*operands: Any, **options: Any) -> Any:
        first = operands[0] if operands[0] is not None else operands[1]
        if not is_on_gpu(first):
            return getattr(import_module(cpu_module), name)(*operands, **options)
        with without_autocast(first):  # the operands' dtypes decide
            return getattr(import_module(f"{cpu_module.removesuffix('cpu')}gpu"), name)(*operands, **options)

    qualified_name = f"capsnets::{name}"
    torch.library.define(qualified_name, schema)
    torch.library.impl(qualified_name, ("cpu", "cuda"), run_kernel)
    torch.library.register_fake(qualified_name, outputs_like)
    return getattr(torch.ops.capsnets, name).default


def define_primitive(
    definition: Callable[..., Tensor],
    operands: str,
    cpu_module: str,
    output_like: Callable[..., Tensor],
    limits: Callable[..., dict[str, Any]],
) -> Callable[..., Tensor]:
    """`definition`, or its kernel where that applies. For kernels whose backward pass needs only their operands.

    Args:
        operands: the schema's, with the tensors first.
        cpu_module: has a function of `definition`'s name, and one with `_backward` after it, which takes the
            output's gradient and the operands, and returns each tensor's gradient. All results are contiguous.
        limits: from the operands, what `kernels_take` is to be told.
    """
    name, count = definition.__name__, operands.count("Tensor")
    forward = define_operator(name, f"({operands}) -> Tensor", cpu_module, output_like)
    backward = define_operator(
        f"{name}_backward",
        f"(Tensor output_grad, {operands}) -> ({', '.join(['Tensor'] * count)})",
        cpu_module,
        lambda _, *inputs: tuple(tensor.new_empty(tensor.shape) for tensor in inputs[:count]),
    )

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:count])
        ctx.options = inputs[count:]

    def differentiate(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors, options = ctx.saved_tensors, ctx.options
        if torch.is_grad_enabled():
            grads = differentiate_definition(lambda *aliases: definition(*aliases, *options), tensors, output_grad)
        else:
            grads = backward(output_grad, *tensors, *options)
        return *grads, *[None] * len(options)

    torch.library.register_autograd(forward, differentiate, setup_context=save)

    def run(*inputs: Any) -> Tensor:
        return (forward if kernels_take(*inputs[:count], **limits(*inputs)) else definition)(*inputs)

    return run
