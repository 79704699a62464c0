"""Counting a layer's multiplications as the papers do, whichever path really runs."""

import math
from functools import singledispatch
from typing import NamedTuple

from torch import Size, nn

from capsnets.nn import (
    AttentionConv2d,
    CapsuleTanh,
    EMPool,
    GatedPool,
    MixConv2d,
    MixLinear,
    P4Conv2d,
    PoseNorm,
    PreActivated,
    PrimaryCapsules,
    PTConv2d,
    PTLinear,
    RoutedConv2d,
    RoutedLinear,
    ScalarConv2d,
    SelfRoutingLinear,
    SteeredConv2d,
)
from capsnets.nn.norm import ActivatedBatchNorm
from capsnets.nn.pt import PTLayer
from capsnets.ops.taps import Window


class Macs(NamedTuple):
    """The work for one image."""

    weights: int = 0
    """Multiplications by weights."""
    elementwise: int = 0
    """What PT-CapsNet's tables add to those: 2 per normalized value and 1 per biased capsule value."""


@singledispatch
def count_macs(layer: nn.Module, input_shape: Size, output_shape: Size) -> Macs:
    """The work of one layer. Pooling, reshaping and activations are free, and so is routing once the votes are made."""
    return Macs()


def counts_as_one(layer: nn.Module) -> bool:
    """Whether its rule covers its children."""
    return count_macs.dispatch(type(layer)) is not count_macs.dispatch(object)


@count_macs.register
def _(layer: nn.Conv2d | nn.Linear | ScalarConv2d, input_shape: Size, output_shape: Size) -> Macs:
    return Macs(math.prod(output_shape[1:]) * math.prod(layer.weight.shape[1:]))


@count_macs.register
def _(layer: nn.BatchNorm2d | ActivatedBatchNorm | PoseNorm, input_shape: Size, output_shape: Size) -> Macs:
    return Macs(elementwise=2 * math.prod(output_shape[1:]))


@count_macs.register
def _(layer: GatedPool, input_shape: Size, output_shape: Size) -> Macs:
    pixels = math.prod(input_shape[3:])
    return Macs(pixels * layer.weight.numel(), pixels * layer.bias.numel())


@count_macs.register
def _(layer: PTLinear, input_shape: Size, output_shape: Size) -> Macs:
    return _two_stages(layer, 1, 1)


@count_macs.register
def _(layer: PTConv2d, input_shape: Size, output_shape: Size) -> Macs:
    first_stage = (
        (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
        if layer.tune_first
        else (layer.prediction_kernel_size, layer.prediction_stride, layer.prediction_padding, (1, 1))
    )
    hidden = math.prod(window.output_size for window in map(Window, input_shape[3:], *first_stage))
    outputs = math.prod(output_shape[3:])
    return _two_stages(layer, outputs, hidden) if layer.tune_first else _two_stages(layer, hidden, outputs)


@count_macs.register
def _(layer: PreActivated, input_shape: Size, output_shape: Size) -> Macs:
    norm, conv = count_macs(layer.norm, input_shape, input_shape), count_macs(layer.conv, input_shape, output_shape)
    return Macs(conv.weights, norm.elementwise + conv.elementwise)


@count_macs.register
def _(layer: nn.ConvTranspose2d, input_shape: Size, output_shape: Size) -> Macs:
    return Macs(math.prod(input_shape[2:]) * layer.weight.numel())


@count_macs.register
def _(layer: PrimaryCapsules, input_shape: Size, output_shape: Size) -> Macs:
    norm = count_macs(layer.norm, output_shape, output_shape)
    return Macs(count_macs(layer.conv, input_shape, output_shape).weights, norm.elementwise)


@count_macs.register
def _(layer: MixLinear | MixConv2d, input_shape: Size, output_shape: Size) -> Macs:
    children, features = layer.links.shape
    return Macs(children * layer.out_capsules * (len(layer.blueprint) + features), 2 * math.prod(output_shape[1:]))


@count_macs.register
def _(layer: RoutedLinear, input_shape: Size, output_shape: Size) -> Macs:
    return Macs(layer.in_capsules * layer.out_capsules * layer.out_dim * layer.weight.shape[1])


@count_macs.register
def _(layer: SelfRoutingLinear, input_shape: Size, output_shape: Size) -> Macs:
    return Macs(layer.gate_weight.numel() * (layer.out_dim + 1))


@count_macs.register
def _(layer: RoutedConv2d | EMPool, input_shape: Size, output_shape: Size) -> Macs:
    positions = math.prod((input_shape if isinstance(layer, EMPool) else output_shape)[3:])
    return Macs(positions * count_macs(layer.router, input_shape, output_shape).weights)


@count_macs.register
def _(layer: P4Conv2d | SteeredConv2d, input_shape: Size, output_shape: Size) -> Macs:
    per_output = math.prod(layer.weight.shape[1:]) if isinstance(layer, P4Conv2d) else 9 * layer.weight.shape[1]
    return Macs(math.prod(output_shape[1:]) * per_output)


@count_macs.register
def _(layer: AttentionConv2d | CapsuleTanh, input_shape: Size, output_shape: Size) -> Macs:
    weights = sum(weight.numel() for name, weight in layer.named_parameters() if not name.endswith("bias"))
    return Macs(math.prod(output_shape[3:]) * weights)


def _two_stages(layer: PTLayer, predicted_pixels: int, tuned_pixels: int) -> Macs:
    prediction, tuning, prediction_bias, tuning_bias = (
        0 if weight is None else weight.numel() for weight in layer.weights
    )
    return Macs(
        predicted_pixels * prediction + tuned_pixels * tuning,
        predicted_pixels * prediction_bias + tuned_pixels * tuning_bias,
    )
