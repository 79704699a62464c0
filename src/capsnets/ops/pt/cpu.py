"""Runs the CPU programs of a PT layer on tensors. Shapes are as in `definition.py`."""

import numpy as np
import torch
from torch import Tensor

from capsnets.ops.cpu.memory import allocate, as_map, as_stored
from capsnets.ops.cpu.threads import count_workers
from capsnets.ops.pt.plans import Layer, plan_backward, plan_forward
from capsnets.ops.pt.windows import Window

_PREDICTION_AXES, _TUNING_AXES = "cnm", "mdcij"


def predict_and_tune(
    capsules: Tensor, prediction: Tensor | None, tuning: Tensor, *geometry: list[int], affine: np.ndarray | None = None
) -> Tensor:
    """`geometry` is the stride, the padding and the dilation.

    With `affine` `[2, in_capsules]`, the layer's input is `relu(capsules * affine[0] + affine[1])`.
    """
    layer, arrays = _prepare(capsules, prediction, tuning, geometry, affine)
    outputs = allocate(*layer.output_sizes.values())
    packed = _pack(tuning, _TUNING_AXES, layer.tuning_sizes())
    plan_forward(layer, count_workers()).run(outputs=outputs, tuning=packed, **arrays)
    return as_map(outputs)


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
    (layer, arrays), workers = _prepare(capsules, prediction, tuning, geometry, affine), count_workers()
    input_grad = allocate(*layer.input_sizes.values()) if wants_input_grad else allocate(0)
    prediction_grad = allocate(workers, *layer.prediction_sizes.values())
    tuning_grad = allocate(workers, *layer.tuning_sizes().values())
    plan_backward(layer, workers, wants_input_grad).run(
        output_grad=as_stored(output_grad),
        tuning=_pack(tuning, _TUNING_AXES, layer.tuning_sizes(transposed=True)),
        input_grad=input_grad,
        prediction_grad=prediction_grad,
        tuning_grad=tuning_grad,
        **arrays,
    )
    return (
        as_map(input_grad) if wants_input_grad else tuning.new_empty(0),
        tuning.new_empty(0)
        if prediction is None
        else _gather(prediction_grad, layer.prediction_sizes, prediction, _PREDICTION_AXES),
        _gather(tuning_grad, layer.tuning_sizes(), tuning, _TUNING_AXES),
    )


def _prepare(
    capsules: Tensor,
    prediction: Tensor | None,
    tuning: Tensor,
    geometry: tuple[list[int], ...],
    affine: np.ndarray | None,
) -> tuple[Layer, dict[str, np.ndarray]]:
    """The layer, and the arrays that both of its programs read."""
    batch, in_capsules, in_dim, *size = capsules.shape
    out_dim, out_capsules, _, *kernel_size = tuning.shape
    rows, columns = map(Window, size, kernel_size, *geometry)
    predicts, activates = prediction is not None, affine is not None
    layer = Layer(batch, in_capsules, in_dim, out_capsules, out_dim, rows, columns, predicts, activates)
    arrays = {"inputs": as_stored(capsules)}
    if prediction is not None:
        arrays["prediction"] = _pack(prediction, _PREDICTION_AXES, layer.prediction_sizes)
    if affine is not None:
        arrays["affine"] = affine
    return layer, arrays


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
