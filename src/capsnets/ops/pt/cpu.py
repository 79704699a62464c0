"""Runs the CPU programs of a PT layer on tensors. Shapes are as in `definition.py`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, Self

import torch
from torch import Size, Tensor

from capsnets.ops.cpu.memory import allocate, allocate_map, in_storage_order, zeros
from capsnets.ops.cpu.program import pad_to_lanes
from capsnets.ops.cpu.threads import count_workers
from capsnets.ops.cpu.view import View
from capsnets.ops.pt import winograd
from capsnets.ops.pt.frozen import FrozenPT
from capsnets.ops.pt.layer import Layer
from capsnets.ops.pt.plans import plan_backward, plan_forward
from capsnets.ops.taps import Window

_MIN_WORKER_PIXELS = 16  # each worker reads all the weights, and has a gradient of its own for them
_PRODUCTS_PER_VALUE = 16  # that take as long as passing over one value


class _Packing(NamedTuple):
    """How a weight lies where a program reads it: reordered, and padded with zeros."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    """For the weight's own axes."""

    @classmethod
    def of(cls, axes: str, sizes: dict[str, int]) -> Self:
        return cls(tuple(sizes.values()), tuple(map(View.dense(0, **sizes).stride, axes)))

    def pack(self, weight: Tensor) -> Tensor:
        packed = zeros(*self.sizes)
        packed.as_strided(weight.shape, self.strides).copy_(weight.detach())
        return packed

    def gather(self, shares: Tensor, weight: Tensor) -> Tensor:
        """Sum the workers' packed gradients into the shape and strides of `weight`."""
        total = shares if shares.shape[0] == 1 else shares.sum(0)
        return torch.empty_like(weight).copy_(total.as_strided(weight.shape, self.strides))


class _Setup:
    """All that follows from a layer's shapes."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.uses_winograd = layer, layer.uses_winograd
        self.output_shape = tuple(layer.output_sizes[axis] for axis in "bdmhw")
        self.prediction = _Packing.of("cnm", layer.prediction_sizes)
        self.tuning, self.transposed = (_Packing.of("mdcij", layer.tuning_sizes(flag)) for flag in (False, True))
        self.tuning_grad_sizes = tuple(layer.tuning_sizes(transformed=self.uses_winograd).values())

    def pack(self, prediction: Tensor | None, tuning: Tensor, backward: bool = False) -> dict[str, Tensor | None]:
        packed = (self.transposed if backward else self.tuning).pack(tuning)
        return {
            "prediction": None if prediction is None else self.prediction.pack(prediction),
            "tuning": winograd.transform_weights(packed, flipped=backward) if self.uses_winograd else packed,
        }


def predict_and_tune(
    capsules: Tensor, prediction: Tensor | None, tuning: Tensor, *geometry: list[int], affine: Tensor | None = None
) -> Tensor:
    """`geometry` is the stride, the padding and the dilation.

    With `affine` `[2, in_capsules]`, the layer's input is `relu(capsules * affine[0] + affine[1])`.
    """
    setup = _set_up(capsules, prediction, tuning, geometry, affine)
    return _run(
        partial(plan_forward(setup.layer).run, affine=affine, **setup.pack(prediction, tuning)), setup, capsules
    )


def freeze(frozen: FrozenPT, like: Tensor, geometry: tuple[Sequence[int], ...]) -> Callable[[Tensor], Tensor]:
    """`frozen` for inputs of one shape, with its weights packed."""
    affine = None if frozen.affine is None else torch.stack(frozen.affine)
    setup = _set_up(like, frozen.prediction, frozen.tuning, geometry, affine)
    weights = setup.pack(frozen.prediction, frozen.tuning)
    if frozen.shift is not None:
        packing = _Packing.of("kd", {"k": 2, "d": pad_to_lanes(setup.layer.out_capsules)})
        weights["finish"] = packing.pack(torch.stack([torch.ones_like(frozen.shift), frozen.shift]))
    program = plan_forward(setup.layer, frozen.shift is not None, frozen.relu)
    return partial(_run, partial(program.run, affine=affine, **weights), setup)


def predict_and_tune_backward(
    output_grad: Tensor,
    wants_input_grad: bool,
    capsules: Tensor,
    prediction: Tensor | None,
    tuning: Tensor,
    *geometry: list[int],
    affine: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the layer's input and of both weights. Those that are not wanted are empty."""
    setup = _set_up(capsules, prediction, tuning, geometry, affine)
    input_grad = allocate_map(*capsules.shape) if wants_input_grad else allocate(0)
    prediction_shares = allocate(setup.layer.workers, *setup.prediction.sizes)
    tuning_shares = allocate(setup.layer.workers, *setup.tuning_grad_sizes)
    plan_backward(setup.layer, wants_input_grad).run(
        inputs=in_storage_order(capsules),
        affine=affine,
        output_grad=in_storage_order(output_grad),
        input_grad=input_grad,
        prediction_grad=prediction_shares,
        tuning_grad=tuning_shares,
        **setup.pack(prediction, tuning, backward=True),
    )
    if setup.uses_winograd:
        tuning_shares = winograd.restore_gradient(tuning_shares)
    prediction_grad = allocate(0) if prediction is None else setup.prediction.gather(prediction_shares, prediction)
    return input_grad, prediction_grad, setup.tuning.gather(tuning_shares, tuning)


def _run(program: Callable[..., None], setup: _Setup, capsules: Tensor) -> Tensor:
    outputs = allocate_map(*setup.output_shape)
    program(inputs=in_storage_order(capsules), outputs=outputs)
    return outputs


def _set_up(
    capsules: Tensor,
    prediction: Tensor | None,
    tuning: Tensor,
    geometry: tuple[Sequence[int], ...],
    affine: Tensor | None,
) -> _Setup:
    stages = prediction is not None, affine is not None
    return _set_up_once(capsules.shape, tuning.shape, tuple(map(tuple, geometry)), *stages, count_workers())


@lru_cache(maxsize=1024)
def _set_up_once(
    shape: Size, tuning: Size, geometry: tuple[tuple[int, ...], ...], predicts: bool, activates: bool, threads: int
) -> _Setup:
    (batch, in_capsules, in_dim, *size), (out_dim, out_capsules, _, *kernel_size) = shape, tuning
    rows, columns = map(Window, size, kernel_size, *geometry)
    pixels = batch * rows.output_size * columns.output_size
    work = shape.numel() + pixels * tuning.numel() / _PRODUCTS_PER_VALUE
    workers = min(threads, count_workers(work), max(1, pixels // _MIN_WORKER_PIXELS))
    widths = (in_capsules, in_dim, out_capsules, out_dim)
    return _Setup(Layer(batch, *widths, rows, columns, predicts, activates, workers))
