"""Comparing a layer with its oracle."""

import copy

import torch
from hypothesis import strategies as st

from capsnets.nn import DynamicLinear, EfficientLinear, EMLinear

TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-11}
layouts = st.sampled_from(["stored", "contiguous", "reversed", "gaps"])


def laid_out(tensor, layout):
    """The same values with other strides."""
    if layout == "gaps":
        return torch.stack([tensor, torch.full_like(tensor, torch.nan)], -1)[..., 0]
    axes = list(range(tensor.ndim))
    order = {"contiguous": axes, "reversed": axes[::-1], "stored": [0, *axes[3:], *axes[2:0:-1]]}[layout]
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)


def assert_near(actual, expected, tolerance, what="output"):
    """By RMS error, relative to the expected RMS plus 0.1: some results cancel to nothing."""
    assert actual.shape == expected.shape, what
    expected = expected.double()
    error = (actual.double() - expected).square().mean().sqrt() / (expected.square().mean().sqrt() + 0.1)
    assert error < tolerance, f"{what}: relative error {error:.1e}"


def assert_agrees(layer, oracle, shapes, dtype, layout="stored"):
    """Check the output and every gradient of `layer` against `oracle(layer, *inputs)` in float64."""
    layer = uneven(layer).to(dtype)
    exact_layer = copy.deepcopy(layer).double()
    inputs = [laid_out(torch.randn(shape, dtype=dtype), layout).requires_grad_() for shape in shapes]
    exact_inputs = [tensor.detach().double().requires_grad_() for tensor in inputs]
    actual, expected = layer(*inputs), oracle(exact_layer, *exact_inputs)
    assert actual.dtype == dtype
    assert_near(actual, expected, TOLERANCE[dtype])

    upstream = laid_out(torch.randn(actual.shape, dtype=dtype), layout)
    grads = torch.autograd.grad(actual, [*inputs, *layer.parameters()], upstream)
    exact_grads = torch.autograd.grad(expected, [*exact_inputs, *exact_layer.parameters()], upstream.double())
    names = ["input"] * len(inputs) + [name for name, _ in layer.named_parameters()]
    for name, grad, exact_grad in zip(names, grads, exact_grads, strict=True):
        assert_near(grad, exact_grad, TOLERANCE[dtype], f"gradient of {name}")


class GradientPenalty(torch.nn.Module):
    """The gradient of `layer`'s output, so that a backward pass takes second derivatives."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, capsules):
        return torch.autograd.grad(self.layer(capsules).sin().sum(), capsules, create_graph=True)[0]


def uneven(module):
    """Give each parent weights of its own. Routers start with the same for all, which hides mistakes."""
    for layer in module.modules():
        if isinstance(layer, DynamicLinear | EfficientLinear | EMLinear):
            children, rows, _, parents = layer.weight.shape
            variance = children / parents / rows if isinstance(layer, EMLinear) else 4 * parents / children
            torch.nn.init.normal_(layer.weight, std=variance**0.5)
    return module


def unsettle(norm):
    """Move a batch norm off its initial values, which hide mistakes."""
    with torch.no_grad():
        for vector in (norm.weight, norm.bias, norm.running_mean):
            vector.normal_()
        norm.running_var.uniform_(0.5, 2)
    return norm
