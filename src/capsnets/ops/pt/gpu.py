"""A PT layer on a GPU, in whichever of three ways is fastest for its shapes. Shapes are as in `definition.py`.

- "fused": one Triton pass per pixel, then a grouped channels-last convolution.
- "grouped": the same, with an einsum for the prediction.
- "dense": one convolution with `dense_weight`, which is `in_dim` times the arithmetic but fills the tensor cores.

Each keeps only the layer's input, so backward chooses for itself.
"""

from collections.abc import Hashable
from functools import partial

import torch
from torch import Tensor

from capsnets.ops.batch_norm import gpu as norm_gpu
from capsnets.ops.batch_norm.gpu import Norm, stored
from capsnets.ops.gpu.launching import padded, run_fastest
from capsnets.ops.layout import from_storage_order
from capsnets.ops.pt import dense_gpu, pixels_gpu

WAYS = ("fused", "grouped", "dense")


def predict_and_tune(
    capsules: Tensor, prediction: Tensor | None, tuning: Tensor, *geometry: list[int], norm: Norm | None = None
) -> Tensor:
    """`geometry` is the stride, the padding and the dilation. With a `norm`, the layer's input is its ReLU."""
    layer = _Layer(capsules, prediction, tuning, geometry, norm)
    return run_fastest(
        capsules.device, ("forward", layer.key), {way: partial(layer.forward, way) for way in layer.ways}
    )


def predict_and_tune_backward(
    output_grad: Tensor,
    wants_input_grad: bool,
    capsules: Tensor,
    prediction: Tensor | None,
    tuning: Tensor,
    *geometry: list[int],
) -> tuple[Tensor, ...]:
    """The gradients of the layer's input and of both weights. Those that are not wanted are empty."""
    input_grad, *weight_grads = differentiate(output_grad, capsules, prediction, tuning, geometry, None, False)
    return input_grad if wants_input_grad else tuning.new_empty(0), *weight_grads


def differentiate(
    output_grad: Tensor,
    capsules: Tensor,
    prediction: Tensor | None,
    tuning: Tensor,
    geometry: tuple[list[int], ...],
    norm: Norm | None,
    batch_moments: bool,
) -> tuple[Tensor, ...]:
    """The gradients of the input, of the norm's weight and bias if there is one, and of both PT weights."""
    layer = _Layer(capsules, prediction, tuning, geometry, norm)
    ways = {way: partial(layer.backward, way, stored(output_grad), batch_moments) for way in layer.ways}
    return run_fastest(capsules.device, ("backward", layer.key), ways)


class _Layer:
    """Maps are in storage order here, and everything is computed in the input's dtype."""

    def __init__(
        self,
        capsules: Tensor,
        prediction: Tensor | None,
        tuning: Tensor,
        geometry: tuple[list[int], ...],
        norm: Norm | None,
    ) -> None:
        self.values = stored(capsules)
        self.prediction = prediction
        self.tuning = tuning
        self.geometry = geometry
        self.norm = norm
        self.key: Hashable = (
            capsules.dtype,
            capsules.shape,
            tuning.shape,
            str(geometry),
            prediction is None,
            norm is None,
        )
        fits = (
            prediction is not None
            and padded(prediction.shape[1]) * padded(prediction.shape[2]) <= pixels_gpu.MAX_MATRIX
        )
        small = prediction is not None and prediction.shape[1] <= 16 and prediction.shape[1] * tuning.numel() <= 2**24
        self.ways = [way for way in WAYS if {"fused": fits, "dense": small}.get(way, True)] or ["grouped"]

    def forward(self, way: str) -> Tensor:
        _, inputs, filters, groups = self._convolution(way)
        planes = torch.conv2d(_as_planes(inputs), filters, None, *self.geometry, groups)  # type: ignore[call-overload]
        return from_storage_order(_from_planes(planes, len(self.tuning)))

    def backward(self, way: str, output_grad: Tensor, batch_moments: bool) -> tuple[Tensor, ...]:
        poses, inputs, filters, groups = self._convolution(way)
        prediction = self.prediction
        tuning = self.tuning
        planes_grad, filters_grad, _ = torch.ops.aten.convolution_backward(
            _as_planes(output_grad),
            _as_planes(inputs),
            filters,
            None,
            *self.geometry,
            False,
            [0, 0],
            groups,
            [True, True, False],
        )
        grad = _from_planes(planes_grad, inputs.shape[3])
        sums = None
        tuning_grad = filters_grad.unflatten(0, tuning.shape[:2])
        prediction_grad = None
        if prediction is not None and way == "dense":
            prediction_grad, tuning_grad = dense_gpu.dense_filters_backward(filters_grad, prediction, tuning)
        elif prediction is not None and way == "fused":
            grad, prediction_grad, sums = pixels_gpu.predict_backward(grad, self.values, prediction, self.norm)
        elif prediction is not None:
            prediction_grad = torch.einsum("bhwnc,bhwmc->cnm", poses, grad)
            grad = torch.einsum("bhwmc,cnm->bhwnc", grad, prediction.to(grad.dtype)).contiguous()
        return (
            *self._through_norm(grad, sums, batch_moments),
            tuning.new_empty(0)
            if prediction is None or prediction_grad is None
            else _stored_like(prediction, prediction_grad),
            _stored_like(tuning, tuning_grad),
        )

    def _convolution(self, way: str) -> tuple[Tensor, Tensor, Tensor, int]:
        """What is predicted from; then the convolution's input, filters and groups."""
        poses = self.values
        prediction = self.prediction
        filters = self.tuning.flatten(0, 1)
        groups = len(self.tuning)
        if self.norm is not None and way != "fused":
            poses = stored(
                norm_gpu.normalize(None, from_storage_order(poses), *self.norm[:4], False, self.norm[4], "relu")
            )
        inputs = poses
        if prediction is not None and way == "dense":
            filters = dense_gpu.dense_filters(prediction, self.tuning, poses.dtype)
            groups = 1
        elif prediction is not None and way == "fused":
            inputs = pixels_gpu.predict(poses, prediction, self.norm)
        elif prediction is not None:
            inputs = torch.einsum("bhwnc,cnm->bhwmc", poses, prediction.to(poses.dtype)).contiguous()
        return poses, inputs, filters.to(poses.dtype, memory_format=torch.channels_last), groups

    def _through_norm(self, grad: Tensor, sums: Tensor | None, batch_moments: bool) -> tuple[Tensor, ...]:
        """With `sums`, the gradient has been through the ReLU already."""
        capsules = from_storage_order(self.values)
        norm = self.norm
        if norm is None:
            return (from_storage_order(grad),)
        if sums is not None:
            return norm_gpu.propagate(grad, capsules, sums, norm, batch_moments, relu=False)
        return norm_gpu.normalize_backward(
            from_storage_order(grad), None, capsules, *norm[:4], batch_moments, norm[4], "relu"
        )[1:]


def _stored_like(weight: Tensor, grad: Tensor) -> Tensor:
    """`grad` with the dtype and the strides that the operator promises."""
    promised = torch.empty_like(weight)
    return grad if (grad.dtype, grad.stride()) == (promised.dtype, promised.stride()) else promised.copy_(grad)


def _as_planes(values: Tensor) -> Tensor:
    """`[batch, H, W, dim, capsules]` -> channels-last `[batch, dim * capsules, H, W]`."""
    return values.flatten(3).permute(0, 3, 1, 2)


def _from_planes(planes: Tensor, dim: int) -> Tensor:
    return planes.permute(0, 2, 3, 1).contiguous().unflatten(3, (dim, -1))
