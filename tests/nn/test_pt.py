import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from capsnets.nn import GeneratedLogits, PTConv2d, PTLinear, ScalarConv2d
from tests import oracles
from tests.agreement import assert_agrees, layouts

counts = st.sampled_from([1, 2, 3, 6, 8, 13, 16, 24, 32, 35, 64])
dims = st.sampled_from([1, 2, 3, 4, 8])
widths = st.tuples(counts, dims, counts, dims)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


windows = st.fixed_dictionaries(
    {"kernel_size": pairs(1, 4), "stride": pairs(1, 3), "padding": pairs(0, 3), "dilation": pairs(1, 3)}
)


def fits(size, window):
    return all(
        size[n] + 2 * window["padding"][n] > window["dilation"][n] * (window["kernel_size"][n] - 1) for n in (0, 1)
    )


@settings(max_examples=120)
@given(widths, windows, st.integers(1, 9), pairs(1, 9), st.booleans(), layouts)
def test_conv_follows_equations_12_and_13(path, widths, window, batch, size, bias, layout):
    assume(fits(size, window))
    layer = PTConv2d(*widths, **window, bias=bias)
    assert_agrees(layer, oracles.pt_conv2d, [(batch, *widths[:2], *size)], path, layout)


@settings(max_examples=40)
@given(widths, pairs(1, 3), pairs(1, 2), pairs(0, 2), pairs(1, 2), st.booleans(), st.booleans(), layouts)
def test_prediction_windows_and_both_orders(
    path, widths, kernel, stride, padding, second_stride, bias, tune_first, layout
):
    first = {"prediction_kernel_size": kernel, "prediction_stride": stride, "prediction_padding": padding}
    layer = PTConv2d(*widths, 3, second_stride, 1, bias=bias, tune_first=tune_first, **first)
    assert_agrees(layer, oracles.pt_conv2d, [(2, *widths[:2], 6, 7)], path, layout)


@settings(max_examples=60)
@given(widths, st.integers(1, 40), st.booleans(), st.booleans(), layouts)
def test_linear_follows_equations_3_and_4(path, widths, batch, bias, tune_first, layout):
    layer = PTLinear(*widths, bias, tune_first=tune_first)
    assert_agrees(layer, oracles.pt_linear, [(batch, *widths[:2])], path, layout)


def test_a_worked_example(path):
    layer = PTLinear(2, 2, 1, 2, dtype=path)
    with torch.no_grad():
        layer.prediction_weight.copy_(torch.tensor([[[1, 2], [3, 4]], [[0, 1], [1, 0]]]))
        layer.tuning_weight.copy_(torch.tensor([[[1, 10]], [[2, 100]]]))
    # The hidden capsules are (7, 10) and (6, 5).
    assert layer(torch.tensor([[[1, 2], [5, 6]]], dtype=path)).tolist() == [[[67, 520]]]


def test_generated_logits_are_a_linear_layer_to_scalars(path):
    def oracle(layer, capsules):
        return oracles.pt_linear(layer.linear, capsules)[..., 0]

    assert_agrees(GeneratedLogits(5, 16, 7), oracle, [(3, 5, 16)], path)


def test_scalar_conv_is_an_ordinary_convolution(path):
    def oracle(layer, capsules):
        return torch.conv2d(capsules[:, :, 0], layer.weight, stride=2, padding=1)[:, :, None]

    assert_agrees(ScalarConv2d(3, 20, 3, 2, 1), oracle, [(5, 3, 1, 9, 8)], path)


def test_parameter_count_is_the_papers_formula():
    layer = PTConv2d(5, 4, 7, 6, kernel_size=3, prediction_kernel_size=2)
    assert sum(weight.numel() for weight in layer.parameters()) == 5 * 6 * (2 * 2 * 4 + 3 * 3 * 7)


def test_an_odd_prediction_window_keeps_the_size():
    assert PTConv2d(2, 3, 4, 5, prediction_kernel_size=(3, 5))(torch.randn(1, 2, 3, 6, 7)).shape == (1, 4, 5, 6, 7)


@pytest.mark.parametrize(
    ("init", "prediction_variance", "tuning_variance"),
    [("unit", 1 / 8, 1 / (64 * 9)), ("paper", 1 / 24, 1 / (3 * 64 * 9)), ("fan_out", 2 / (64 * 16), 2 / (32 * 16 * 9))],
)
def test_initial_variances(init, prediction_variance, tuning_variance):
    layer = PTConv2d(64, 8, 32, 16, 3, init=init)
    assert layer.prediction_weight.var().item() == pytest.approx(prediction_variance, rel=0.06)
    assert layer.tuning_weight.var().item() == pytest.approx(tuning_variance, rel=0.06)


def test_a_signal_survives_a_deep_stack_without_norms():
    stack = torch.nn.Sequential(*(PTConv2d(16, 4, 16, 4, 3, padding=1) for _ in range(30)))
    inputs = torch.randn(4, 16, 4, 16, 16, requires_grad=True)
    outputs = stack(inputs)
    outputs.backward(torch.randn_like(outputs))
    assert 0.1 < outputs.std() < 10
    assert 0.1 < inputs.grad.std() < 10


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PTConv2d(0, 4, 4, 4), "at least 1 for in_capsules, but got 0"),
        (lambda: PTConv2d(4, 4, 4, 4, stride=0), "at least 1 for stride, but got 0"),
        (lambda: PTConv2d(4, 4, 4, 4, padding="same"), "whole numbers of at least 0 for padding"),
        (lambda: PTLinear(4, 4, 4, 4, init="xavier"), "'unit', 'identity', 'paper', 'fan_in', 'fan_out' for init"),
        (lambda: PTConv2d(4, 4, 4, 4, 3, dilation=2)(torch.zeros(1, 4, 4, 4, 9)), "4x9 map .* at least 5x5"),
        (
            lambda: PTConv2d(4, 2, 4, 4)(torch.zeros(1, 8, 2, 5, 5)),
            r"capsules=4, dim=2, H, W\], but got \[1, 8, 2, 5, 5",
        ),
    ],
)
def test_mistakes_are_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()
