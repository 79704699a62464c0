"""A pass over the votes in plain PyTorch: the specification, and the path for any device."""

from functools import partial, reduce

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from capsnets.ops.dispatch import is_transformed
from capsnets.ops.precision import without_autocast
from capsnets.ops.products import matmul
from capsnets.ops.votes.total import total

VOTES_AT_ONCE = 2**26


def vote_pass(
    children: Tensor,
    weight: Tensor,
    couplings: Tensor | None,
    mass: Tensor | None,
    priors: Tensor | None,
    factors: Tensor | None,
    centres: Tensor | None,
    result: str,
    leaky: bool,
) -> Tensor:
    """Score each vote, share each child among the parents by a softmax of its scores, and sum the votes by share.

    Axes: `n` samples, `i` children, `j` parents, `h` a parent's pose. Every operand after `weight` is optional.

    Args:
        children: `[n, i, rows * x]`.
        weight: `[i, x, y, j]`, so that `h` is `rows * y`.
        couplings: `[n, i, j]`, shares to use in place of the softmax.
        mass: `[n, i]`, what each child's softmax sums to.
        priors: `[n, j]`, added to the scores.
        factors: `[n, h, j]`. A score is their product with the vote or, given `centres`, with its squared offset.
        centres: `[n, h, j]`, what the votes are measured from.
        result: "total" `[n, h, j]`, the plain sum of the votes; "scores" `[n, i, j]`; "evidence" `[n, i]`, their
            log-sum-exp; or "sums" `[n, h, j]`. Given `centres`, the sums are `[n, 2h + 1, j]`: of the offsets,
            of their squares and of the shares.
        leaky: the softmax has one more score, of 0, whose share is dropped.
    """
    if result == "total":
        return total(children, weight)
    with without_autocast(children):  # EM divides the votes' differences by tiny variances
        poses = children.unflatten(2, (children.shape[2] // weight.shape[1], weight.shape[1])).transpose(0, 1)
        products = matmul(poses.flatten(1, 2), weight.flatten(2))  # an einsum is far slower in ONNX Runtime
        votes = products.view(*poses.shape[:2], poses.shape[2] * weight.shape[2], weight.shape[3]).transpose(0, 1)
    if centres is not None:
        votes = votes - centres[:, None]
    if couplings is None:
        scores = torch.zeros_like(votes[:, :, 0]) if priors is None else priors[:, None].expand_as(votes[:, :, 0])
        if factors is not None:
            scores = scores + (factors[:, None] * (votes if centres is None else votes.square())).sum(2)
        if result != "sums":
            return scores if result == "scores" else scores.logsumexp(2)
        couplings = F.pad(scores, (0, 1)).softmax(2)[..., :-1] if leaky else scores.softmax(2)
        if mass is not None:
            couplings = couplings * mass[..., None]
    shared = couplings[:, :, None] * votes
    if centres is None:
        return shared.sum(1)
    return torch.cat([shared.sum(1), (shared * votes).sum(1), couplings.sum(1, keepdim=True)], dim=1)


def vote_pass_in_pieces(children: Tensor, weight: Tensor, *operands: Tensor | None, result: str, leaky: bool) -> Tensor:
    """`vote_pass` on a few children at a time. Backward computes their votes again."""
    run = partial(vote_pass, result=result, leaky=leaky)
    if result == "total" or is_transformed(children, weight):
        return run(children, weight, *operands)
    if torch.is_grad_enabled():
        run = partial(checkpoint, run, use_reentrant=False, preserve_rng_state=False)
    samples, _, dim = children.shape
    _, columns, out_columns, parents = weight.shape
    size = max(1, VOTES_AT_ONCE // max(1, samples * dim // columns * out_columns * parents))
    weights = weight.split(size)
    by_child = [[None] * len(weights) if tensor is None else tensor.split(size, 1) for tensor in operands[:2]]
    pieces = (run(*piece, *operands[2:]) for piece in zip(children.split(size, 1), weights, *by_child, strict=True))
    return reduce(torch.add, pieces) if result == "sums" else torch.cat(list(pieces), dim=1)
