"""Runs the CPU programs of a PT layer on tensors. Shapes are as in `definition.py`."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from capsnets.ops.cpu.memory import allocate, as_array, as_map, as_stored
from capsnets.ops.cpu.program import pad_to_lanes
from capsnets.ops.cpu.threads import count_workers
from capsnets.ops.pt import winograd
from capsnets.ops.pt.frozen import FrozenPT
from capsnets.ops.pt.layer import Layer
from capsnets.ops.pt.plans import plan_backward, plan_forward
from capsnets.ops.taps import Window

_PREDICTION_AXES, _TUNING_AXES = "cnm", "mdcij"
_MIN_WORKER_PIXELS = 16  # each worker reads all the weights, and has a gradient of its own for them


def predict_and_tune(
    capsules: Tensor, prediction: Tensor | None, tuning: Tensor, *geometry: list[int], affine: np.ndarray | None = None
) -> Tensor:
    """`geometry` is the stride, the padding and the dilation.

    With `affine` `[2, in_capsules]`, the layer's input is `relu(capsules * affine[0] + affine[1])`.
    """
    layer, arrays = _prepare(capsules, prediction, tuning, geometry, affine)
    outputs = allocate(*layer.output_sizes.values())
    plan_forward(layer).run(outputs=outputs, tuning=_pack_tuning(tuning, layer, transposed=False), **arrays)
    return as_map(outputs)


def freeze(frozen: FrozenPT, like: Tensor, geometry: tuple[Sequence[int], ...]) -> Callable[[Tensor], Tensor]:
    """`frozen` for inputs of one shape, with its weights packed."""
    affine = None if frozen.affine is None else as_array(torch.stack(frozen.affine))
    layer, arrays = _prepare(like, frozen.prediction, frozen.tuning, geometry, affine)
    arrays["tuning"] = _pack_tuning(frozen.tuning, layer, transposed=False)
    if frozen.shift is not None:
        vectors = torch.stack([torch.ones_like(frozen.shift), frozen.shift])
        arrays["finish"] = _pack(vectors, "kd", {"k": 2, "d": pad_to_lanes(layer.out_capsules)})
    del arrays["inputs"]
    program, sizes = plan_forward(layer, frozen.shift is not None, frozen.relu), tuple(layer.output_sizes.values())

    def run(capsules: Tensor) -> Tensor:
        outputs = allocate(*sizes)
        program.run(inputs=as_stored(capsules), outputs=outputs, **arrays)
        return as_map(outputs)

    return run


def predict_and_tune_backward(
    output_grad: Tensor,
    wants_input_grad: bool,
    capsules: Tensor,
    prediction: Tensor | None,
    tuning: Tensor,
    *geometry: list[int],
    affine: np.ndarray | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the layer's input and of both weights. Those that are not wanted are empty."""
    layer, arrays = _prepare(capsules, prediction, tuning, geometry, affine)
    input_grad = allocate(*layer.input_sizes.values()) if wants_input_grad else allocate(0)
    prediction_shares = allocate(layer.workers, *layer.prediction_sizes.values())
    tuning_shares = allocate(layer.workers, *layer.tuning_sizes(transformed=layer.uses_winograd).values())
    plan_backward(layer, wants_input_grad).run(
        output_grad=as_stored(output_grad),
        tuning=_pack_tuning(tuning, layer, transposed=True),
        input_grad=input_grad,
        prediction_grad=prediction_shares,
        tuning_grad=tuning_shares,
        **arrays,
    )
    if layer.uses_winograd:
        tuning_shares = winograd.restore_gradient(tuning_shares)
    return (
        as_map(input_grad) if wants_input_grad else tuning.new_empty(0),
        tuning.new_empty(0)
        if prediction is None
        else _gather(prediction_shares, layer.prediction_sizes, prediction, _PREDICTION_AXES),
        _gather(tuning_shares, layer.tuning_sizes(), tuning, _TUNING_AXES),
    )


def _prepare(
    capsules: Tensor,
    prediction: Tensor | None,
    tuning: Tensor,
    geometry: tuple[Sequence[int], ...],
    affine: np.ndarray | None,
) -> tuple[Layer, dict[str, np.ndarray]]:
    """The layer, and the arrays that both of its programs read."""
    batch, in_capsules, in_dim, *size = capsules.shape
    out_dim, out_capsules, _, *kernel_size = tuning.shape
    rows, columns = map(Window, size, kernel_size, *geometry)
    predicts, activates = prediction is not None, affine is not None
    pixels = batch * rows.output_size * columns.output_size
    workers = min(count_workers(), max(1, pixels // _MIN_WORKER_PIXELS))
    layer = Layer(batch, in_capsules, in_dim, out_capsules, out_dim, rows, columns, predicts, activates, workers)
    arrays = {"inputs": as_stored(capsules)}
    if prediction is not None:
        arrays["prediction"] = _pack(prediction, _PREDICTION_AXES, layer.prediction_sizes)
    if affine is not None:
        arrays["affine"] = affine
    return layer, arrays


def _pack_tuning(tuning: Tensor, layer: Layer, transposed: bool) -> np.ndarray:
    packed = _pack(tuning, _TUNING_AXES, layer.tuning_sizes(transposed))
    return winograd.transform_weights(packed, flipped=transposed) if layer.uses_winograd else packed


def _pack(weight: Tensor, axes: str, sizes: dict[str, int]) -> np.ndarray:
    """`weight`, whose axes are `axes`, reordered and padded with zeros to `sizes`."""
    packed = allocate(*sizes.values())
    values = weight.detach().numpy().transpose([axes.index(name) for name in sizes])
    packed[..., : values.shape[-1]] = values
    packed[..., values.shape[-1] :] = 0
    return packed


def _gather(shares: np.ndarray, sizes: dict[str, int], weight: Tensor, axes: str) -> Tensor:
    """Sum the workers' packed gradients into the shape and strides of `weight`."""
    grad = torch.empty_like(weight)
    packed = grad.numpy().transpose([axes.index(name) for name in sizes])
    packed[...] = torch.from_numpy(shares).sum(0).numpy()[..., : packed.shape[-1]]
    return grad
