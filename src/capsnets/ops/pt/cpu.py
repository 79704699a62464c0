"""Runs the CPU programs of a PT layer on tensors. Shapes are as in `definition.py`."""

import numpy as np
import torch
from torch import Tensor

from capsnets.ops.cpu.memory import allocate, as_map, as_stored, zeros
from capsnets.ops.cpu.threads import count_workers
from capsnets.ops.pt.plans import Layer, plan_backward, plan_forward
from capsnets.ops.pt.windows import Window

_PREDICTION_AXES, _TUNING_AXES = "cnm", "mdcij"


def predict_and_tune(
    capsules: Tensor,
    prediction: Tensor | None,
    tuning: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    affine: np.ndarray | None = None,
) -> Tensor:
    """With `affine` `[2, in_capsules]`, the layer's input is `relu(capsules * affine[0] + affine[1])`."""
    layer = _describe(capsules, prediction, tuning, affine, stride, padding, dilation)
    outputs = allocate(*layer.output_sizes.values())
    weights = {"tuning": _pack(tuning, _TUNING_AXES, layer.tuning_sizes())}
    if prediction is not None:
        weights["prediction"] = _pack(prediction, _PREDICTION_AXES, layer.prediction_sizes)
    plan_forward(layer, count_workers()).run(inputs=as_stored(capsules), outputs=outputs, affine=affine, **weights)
    return as_map(outputs)


def predict_and_tune_backward(
    output_grad: Tensor,
    wants_input_grad: bool,
    capsules: Tensor,
    prediction: Tensor | None,
    tuning: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    affine: np.ndarray | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the layer's input and of both weights. Those that are not wanted are empty."""
    layer, workers = _describe(capsules, prediction, tuning, affine, stride, padding, dilation), count_workers()
    arrays = {
        "inputs": as_stored(capsules),
        "output_grad": as_stored(output_grad),
        "tuning": _pack(tuning, _TUNING_AXES, layer.tuning_sizes(transposed=True)),
        "tuning_grad": zeros(workers, *layer.tuning_sizes().values()),
    }
    if wants_input_grad:
        arrays["input_grad"] = allocate(*layer.input_sizes.values())
    if prediction is not None:
        arrays["prediction"] = _pack(prediction, _PREDICTION_AXES, layer.prediction_sizes)
        arrays["prediction_grad"] = zeros(workers, *layer.prediction_sizes.values())
    plan_backward(layer, workers, wants_input_grad).run(affine=affine, **arrays)
    return (
        as_map(arrays["input_grad"]) if wants_input_grad else tuning.new_empty(0),
        tuning.new_empty(0)
        if prediction is None
        else _gather(arrays["prediction_grad"], layer.prediction_sizes, prediction, _PREDICTION_AXES),
        _gather(arrays["tuning_grad"], layer.tuning_sizes(), tuning, _TUNING_AXES),
    )


def _describe(
    capsules: Tensor,
    prediction: Tensor | None,
    tuning: Tensor,
    affine: np.ndarray | None,
    *geometry: list[int],
) -> Layer:
    batch, in_capsules, in_dim, *size = capsules.shape
    out_dim, out_capsules, _, *kernel_size = tuning.shape
    rows, columns = map(Window, size, kernel_size, *geometry)
    return Layer(
        batch, in_capsules, in_dim, out_capsules, out_dim, rows, columns, prediction is not None, affine is not None
    )


def _pack(weight: Tensor, axes: str, sizes: dict[str, int]) -> np.ndarray:
    """`weight`, whose axes are `axes`, reordered and padded with zeros to `sizes`."""
    packed = zeros(*sizes.values())
    values = weight.detach().numpy().transpose([axes.index(name) for name in sizes])
    packed[..., : values.shape[-1]] = values
    return packed


def _gather(shares: np.ndarray, sizes: dict[str, int], weight: Tensor, axes: str) -> Tensor:
    """Sum the workers' packed gradients into the shape and strides of `weight`."""
    grad = torch.empty_like(weight)
    packed = grad.numpy().transpose([axes.index(name) for name in sizes])
    packed[...] = shares.sum(0)[..., : packed.shape[-1]]
    return grad
