"""The plain sum of the votes, which is one matrix product on any device. Shapes are as in `definition.py`."""

from torch import Tensor

from capsnets.ops.precision import without_autocast


def total(children: Tensor, weight: Tensor) -> Tensor:
    with without_autocast(children):
        sums = _as_rows(children, weight) @ weight.flatten(0, 1).flatten(1)
    return sums.view(children.shape[0], children.shape[2] // weight.shape[1] * weight.shape[2], weight.shape[3])


def add_total_gradients(
    output_grad: Tensor, children_grad: Tensor, weight_grad: Tensor | None, children: Tensor, weight: Tensor
) -> None:
    matrix = weight.flatten(0, 1).flatten(1)
    upstream = output_grad.reshape(-1, matrix.shape[1])
    if weight_grad is not None:
        weight_grad.view_as(matrix).addmm_(_as_rows(children, weight).T, upstream)
    by_row = _by_row(children_grad, weight)
    by_row += (upstream @ matrix.T).view_as(by_row)


def _by_row(children: Tensor, weight: Tensor) -> Tensor:
    """View `[n, i, rows * x]` as `[n, rows, i, x]`."""
    return children.unflatten(2, (children.shape[2] // weight.shape[1], weight.shape[1])).transpose(1, 2)


def _as_rows(children: Tensor, weight: Tensor) -> Tensor:
    return _by_row(children, weight).flatten(2).flatten(0, 1)
