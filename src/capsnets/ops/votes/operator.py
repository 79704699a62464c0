"""`vote_pass` as a registered operator, with its shape and gradient rules."""

from typing import Any

import torch
from torch import Tensor

from capsnets.ops.dispatch import differentiate_definition, retry_backward_without_kernels
from capsnets.ops.registration import Gradient, define_operator
from capsnets.ops.votes import definition
from capsnets.ops.votes.total import add_total_gradients, total

OPTIONAL_OPERANDS = ("couplings", "mass", "priors", "factors", "centres")
SUMMED_OVER_CHILDREN = ("priors", "factors", "centres")
"""The operands that all children share, so that their gradients are sums over the children."""
_OPERANDS = f"Tensor children, Tensor weight, {', '.join(f'Tensor? {name}' for name in OPTIONAL_OPERANDS)}"
_OPTIONS = "str result, bool leaky"
_NO_MORE_GRADS = (None,) * (len(OPTIONAL_OPERANDS) + 2)
_KERNELS = "capsnets.ops.votes.cpu"


def output_shape(children: Tensor, weight: Tensor, *others: Any) -> tuple[int, ...]:
    *_, centres, result, _ = others
    samples, count, in_dim = children.shape
    _, in_columns, out_columns, parents = weight.shape
    if result in ("scores", "evidence"):
        return (samples, count, parents) if result == "scores" else (samples, count)
    dim = in_dim // in_columns * out_columns
    return samples, dim if centres is None else 2 * dim + 1, parents


def _output_like(children: Tensor, *others: Any) -> Tensor:
    return children.new_empty(output_shape(children, *others))


def _gradients_like(output_grad: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return tuple(output_grad.new_empty(0 if operand is None else operand.shape) for operand in others[4:-2])


_vote_pass_backward = define_operator(
    "vote_pass_backward",
    f"(Tensor output_grad, Tensor(a!) children_grad, Tensor(b!)? weight_grad, {_OPERANDS}, {_OPTIONS})"
    f" -> ({', '.join(['Tensor'] * len(OPTIONAL_OPERANDS))})",
    _KERNELS,
    _gradients_like,
)
_zero_gradient = define_operator(
    "zero_gradient", "(Tensor like) -> Tensor", _KERNELS, lambda like: like.new_empty(like.shape)
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:-2])
    ctx.options = inputs[-2:]
    ctx.weight_requires_grad = inputs[1].requires_grad


def _backward(ctx: Any, output_grad: Tensor | None, *later_grads: Tensor | None) -> tuple[Tensor | None, ...]:
    """`later_grads` are those of the children and the weight from the passes after this one, and are added to."""
    children_grad, weight_grad = later_grads or (None, None)
    if output_grad is None:
        return children_grad, weight_grad, *_NO_MORE_GRADS
    children, weight, *optional = operands = ctx.saved_tensors
    if torch.is_grad_enabled():
        grads = differentiate_definition(
            lambda *inputs: definition.vote_pass(*inputs, *ctx.options), operands, output_grad
        )
        for index, later_grad in enumerate(later_grads):
            grad = grads[index]
            if grad is not None and later_grad is not None:
                grads[index] = grad + later_grad
        return *grads, None, None
    children_grad = _zero_gradient(children) if children_grad is None else children_grad.contiguous()
    if ctx.weight_requires_grad:
        weight_grad = _zero_gradient(weight) if weight_grad is None else weight_grad.contiguous()
    if ctx.options[0] == "total":
        add_total_gradients(output_grad, children_grad, weight_grad, children, weight)
        return children_grad, weight_grad, *_NO_MORE_GRADS
    others = _vote_pass_backward(output_grad, children_grad, weight_grad, *operands, *ctx.options)
    given_grads = (None if given is None else grad for given, grad in zip(optional, others, strict=True))
    return children_grad, weight_grad, *given_grads, None, None


_vote_pass = define_operator(
    "vote_pass", f"({_OPERANDS}, {_OPTIONS}) -> Tensor", _KERNELS, _output_like, Gradient(_save, _backward)
)


def vote_pass(children: Tensor, weight: Tensor, *others: Any) -> Tensor:
    """`definition.vote_pass` on the kernels."""
    return total(children, weight) if others[-2] == "total" else _vote_pass(children, weight, *others)


class ChainedPass(torch.autograd.Function):
    """`vote_pass`, which also returns aliases of the children and the weight for the next pass, and for that alone.

    Backward then hands one gradient of each down the chain. Separate passes would each make their own, and
    a weight can fill gigabytes.
    """

    @staticmethod
    def forward(ctx: Any, children: Tensor, weight: Tensor, *others: Any) -> Any:
        ctx.set_materialize_grads(False)
        _save(ctx, (children, weight, *others), None)
        aliases = children.view_as(children), weight.view_as(weight)
        if not weight.requires_grad:
            ctx.mark_non_differentiable(aliases[1])
        # Detached, because autograd forbids in-place changes to a view that such a function returns.
        return vote_pass(children, weight, *others).detach(), *aliases

    backward = staticmethod(retry_backward_without_kernels(_backward))
