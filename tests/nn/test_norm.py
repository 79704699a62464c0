import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from capsnets.nn import CapsuleBatchNorm, PreActivated, PTConv2d
from tests import oracles
from tests.agreement import assert_agrees, layouts, unsettle

pytestmark = pytest.mark.usefixtures("shared_out")

activations = st.sampled_from([None, "relu", "leaky_relu", "hardswish", "swish", "squash"])
positions = st.sampled_from([(), (1, 1), (3, 5), (16, 17)])


@settings(max_examples=80)
@given(
    st.integers(3, 9),
    st.integers(1, 70),
    st.integers(2, 5),
    positions,
    activations,
    st.booleans(),
    st.booleans(),
    layouts,
)
def test_norm_agrees_with_a_loop(path, batch, capsules, dim, positions, activation, training, shortcut, layout):
    norm = unsettle(CapsuleBatchNorm(capsules, activation=activation)).train(training)
    assert_agrees(norm, oracles.batch_norm, [(batch, capsules, dim, *positions)] * (1 + shortcut), path, layout)


def test_running_statistics_are_batch_norm_3ds(path):
    ours, theirs = CapsuleBatchNorm(5, momentum=0.3, dtype=path), torch.nn.BatchNorm3d(5, momentum=0.3, dtype=path)
    for _ in range(3):
        capsules = torch.randn(2, 5, 3, 2, 2, dtype=path) * 3 + 2
        ours(capsules), theirs(capsules)
    torch.testing.assert_close((ours.running_mean, ours.running_var), (theirs.running_mean, theirs.running_var))


def test_a_large_mean_does_not_swamp_the_variance():
    capsules = torch.randn(64, 3, 4, 16, 16) + 1000
    assert CapsuleBatchNorm(3)(capsules).std().item() == pytest.approx(1, abs=1e-3)


def test_the_result_may_be_changed_in_place(path):
    def oracle(layers, capsules):
        return oracles.batch_norm(layers[0], capsules).relu()

    layers = torch.nn.Sequential(CapsuleBatchNorm(8), torch.nn.ReLU(inplace=True))
    assert_agrees(layers, oracle, [(4, 8, 2, 3, 3)], path)


def test_relu_does_not_hide_nan(path):
    capsules = torch.zeros(2, 3, 2, 4, 4, dtype=path)
    capsules[0, 0, 0, 0, 0] = torch.nan
    norm = CapsuleBatchNorm(3, activation="relu", dtype=path).eval()
    assert norm(capsules).isnan().sum() == 1
    assert PreActivated(norm, PTConv2d(3, 2, 3, 2, dtype=path))(capsules).isnan().sum() == 3 * 2


@settings(max_examples=50)
@given(
    st.sampled_from([1, 3, 6, 8, 19, 32]),
    st.integers(1, 4),
    st.sampled_from([(1, 1, 0), (3, 1, 1), (3, 2, 1), (2, 2, 0)]),
    st.sampled_from(
        [{}, {}, {}, {"bias": True}, {"tune_first": True}, {"prediction_kernel_size": 3}, {"prediction_stride": 2}]
    ),
    st.sampled_from(["relu", "relu", "relu", "swish"]),
    st.booleans(),
    layouts,
)
def test_preactivated_is_its_two_layers(path, capsules, dim, window, options, activation, training, layout):
    def oracle(pair, inputs):
        return oracles.pt_conv2d(pair.conv, oracles.batch_norm(pair.norm, inputs))

    pair = PreActivated(
        unsettle(CapsuleBatchNorm(capsules, activation=activation)), PTConv2d(capsules, dim, 5, 3, *window, **options)
    )
    assert_agrees(pair.train(training), oracle, [(3, capsules, dim, 6, 5)], path, layout)


def test_preactivated_calls_hooks_on_its_children():
    pair, seen = PreActivated(CapsuleBatchNorm(4, activation="relu"), PTConv2d(4, 2, 4, 2)), []
    pair.norm.register_forward_hook(lambda _layer, _inputs, output: seen.append(output.min().item()))
    pair(torch.randn(2, 4, 2, 3, 3))
    assert seen == [0]


def test_mistakes_are_explained():
    with pytest.raises(ValueError, match=r"shortcut must have the shape \[2, 3, 4\], but has \[1, 3, 4\]"):
        CapsuleBatchNorm(3)(torch.zeros(2, 3, 4), torch.zeros(1, 3, 4))
    with pytest.raises(ValueError, match="at least two values per capsule"):
        CapsuleBatchNorm(3)(torch.zeros(1, 3, 1))
    with pytest.raises(ValueError, match="'swish', 'hardswish', 'squash' for activation, but got 'gelu'"):
        CapsuleBatchNorm(3, activation="gelu")
