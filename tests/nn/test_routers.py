"""Each router against its paper's equations."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from capsnets import nn, ops
from capsnets.utils.memory import record_saved_bytes
from tests import routing_oracles as oracles
from tests.agreement import assert_agrees, assert_near, layouts, uneven

pytestmark = pytest.mark.usefixtures("shared_out")

WINDOWS = [{"kernel_size": 3, "stride": 2}, {"kernel_size": (2, 3), "stride": (1, 2), "padding": (1, 1)}]
EM = {"inverse_temperature": 0.05, "min_variance": 0.05}


def unsettled(layer):
    """Move every vector of parameters off its initial value, which hides mistakes."""
    with torch.no_grad():
        for name, weight in layer.named_parameters():
            if weight.ndim == 1 or "bias" in name or "gate" in name:
                weight.add_(0.3 * torch.randn_like(weight))
    return uneven(layer)


class Paired(torch.nn.Module):
    """Gives a layer of activated capsules one output, and activations from 0 to 1."""

    def __init__(self, layer):
        super().__init__()
        self.layer = unsettled(layer)

    def forward(self, poses, logits):
        return oracles.join(*self.layer((poses, logits.sigmoid())))


def assert_pair_agrees(layer, oracle, shape, dtype):
    def exact(paired, poses, logits):
        return oracle(paired.layer, poses, logits.sigmoid())

    assert_agrees(Paired(layer), exact, [shape, shape[:2] + shape[3:]], dtype)


def output_of(oracle):
    return lambda *inputs: oracle(*inputs)[0]


@pytest.mark.parametrize(
    "options", [{}, {"iterations": 1}, {"bias": True, "leaky": True}, {"detach": True}, {"pose": "matrix"}], ids=str
)
def test_dynamic_linear(path, options):
    layer = unsettled(nn.DynamicLinear(23, 4, 10, 4, **options))
    assert_agrees(
        torch.nn.Sequential(nn.Squash(), layer),
        lambda both, x: oracles.dynamic(both[1], oracles.squash(x))[0],
        [(19, 23, 4)],
        path,
    )


@pytest.mark.parametrize("options", [{}, {"iterations": 1}, {"iterations": 3, "pose": "vector"}], ids=str)
def test_inverted_linear(path, options):
    layer = unsettled(nn.InvertedLinear(23, 9, 10, 9, **options))
    assert_agrees(layer, output_of(oracles.inverted), [(5, 23, 9)], path)
    assert_agrees(layer, output_of(oracles.inverted), [(5, 23, 9), (5, 10, 9)], path)


@pytest.mark.parametrize("options", [{}, {"iterations": 1}, {"pose": "vector", "normalise_cost": False}], ids=str)
def test_em_linear(path, options):
    assert_pair_agrees(nn.EMLinear(40, 4, 3, 4, **EM, **options), output_of(oracles.em_linear), (5, 40, 4), path)


@pytest.mark.parametrize(("batch", "out_dim"), [(3, 0), (5, 0), (5, 5), (21, 5)])
def test_self_routing_linear(path, batch, out_dim):
    assert_pair_agrees(nn.SelfRoutingLinear(23, 4, 9, out_dim), output_of(oracles.self_routing), (batch, 23, 4), path)


@settings(max_examples=5)
@given(children=st.sampled_from([1, 7, 120, 264]), parents=st.sampled_from([2, 7, 10]), layout=layouts)
def test_mix_linear(path, children, parents, layout):
    layer = unsettled(nn.MixLinear(children, 5, parents, 12))
    assert_agrees(layer, output_of(oracles.mix), [(3, children, 5)], path, layout)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
class TestWindows:
    def test_dynamic(self, path, window):
        layer = nn.DynamicConv2d(3, 4, 5, 2, **window, iterations=2)
        assert_agrees(
            layer,
            lambda *inputs: oracles.on_windows(inputs[0], output_of(oracles.dynamic), inputs[1]),
            [(2, 3, 4, 6, 7)],
            path,
        )

    @pytest.mark.parametrize(("iterations", "pose"), [(1, "matrix"), (1, "vector"), (3, "matrix")])
    def test_inverted(self, path, window, iterations, pose):
        layer = unsettled(nn.InvertedConv2d(3, 9, 10, 9, **window, iterations=iterations, pose=pose))
        assert_agrees(
            layer,
            lambda *inputs: oracles.on_windows(inputs[0], output_of(oracles.inverted), inputs[1]),
            [(2, 3, 9, 6, 7)],
            path,
        )

    def test_em_parents_compete_across_windows(self, path, window):
        assert_pair_agrees(nn.EMConv2d(6, 4, 3, 4, **window, **EM), oracles.em_conv2d, (2, 6, 4, 6, 7), path)

    def test_self_routing(self, path, window):
        def oracle(layer, *maps):
            return oracles.on_windows(layer, output_of(oracles.self_routing), *maps)

        assert_pair_agrees(nn.SelfRoutingConv2d(3, 4, 9, 5, **window), oracle, (2, 3, 4, 6, 7), path)

    def test_mix(self, path, window):
        layer = nn.MixConv2d(3, 4, 6, 5, window["kernel_size"], window["stride"], input_size=(6, 8))
        assert_agrees(unsettled(layer), oracles.mix_conv2d, [(2, 3, 4, 6, 8)], path)


@pytest.mark.parametrize(
    ("dim", "options"), [(16, {}), (4, {"pose": "vector"}), (4, {"coordinate_addition": False})], ids=str
)
def test_em_pool(path, dim, options):
    assert_pair_agrees(nn.EMPool(8, dim, 3, dim, **EM, **options), output_of(oracles.em_pool), (2, 8, dim, 3, 4), path)


@pytest.mark.parametrize("iterations", [1, 2, 3, 5])
def test_concurrent_routing(path, iterations):
    layers = [nn.InvertedConv2d(3, 9, 10, 9, 3, 2, iterations=1), nn.InvertedConv2d(10, 9, 10, 9, 2, iterations=1)]
    stack = nn.ConcurrentRouting(*layers, nn.InvertedLinear(20, 9, 10, 9, iterations=1), iterations=iterations)
    assert_agrees(unsettled(stack), oracles.concurrent, [(2, 3, 9, 6, 7)], path)


@pytest.mark.parametrize(("capsules", "dim", "groups"), [(32, 16, 1), (13, 6, 2)])
@pytest.mark.parametrize("grid", [(), (3, 5)])
def test_pose_norm(path, capsules, dim, groups, grid):
    assert_agrees(unsettled(nn.PoseNorm(dim, groups)), oracles.pose_norm, [(3, capsules, dim, *grid)], path)


@pytest.mark.parametrize("iterations", [1, 3])
def test_couplings_are_the_last_passs_and_sum_to_one_over_the_parents(path, iterations):
    poses, activations = torch.randn(2, 8, 4, 3, 2, dtype=path) / 2, torch.rand(2, 8, 3, 2, dtype=path)
    flat = [oracles.flatten(maps).double() for maps in (poses, activations)]
    for layer, oracle, exact_inputs in (
        (nn.DynamicLinear(48, 4, 10, 4, iterations=iterations), oracles.dynamic, flat[:1]),
        (nn.InvertedLinear(48, 4, 10, 4, iterations=iterations), oracles.inverted, flat[:1]),
        (nn.MixLinear(48, 4, 10, 4), oracles.mix, flat[:1]),
        (nn.EMLinear(48, 4, 3, 4, iterations=iterations, **EM), oracles.em_linear, flat),
        (nn.EMPool(8, 4, 3, 4, iterations=iterations, **EM), oracles.em_pool, [poses.double(), activations.double()]),
        (nn.SelfRoutingLinear(48, 4, 9, 0), oracles.self_routing, flat),
    ):
        couplings = unsettled(layer).to(path).couplings(poses if len(exact_inputs) == 1 else (poses, activations))
        assert_near(couplings, oracle(layer.double(), *exact_inputs)[1], 2e-5, type(layer).__name__)
        torch.testing.assert_close(couplings.sum(2), torch.ones(2, 48, dtype=path))


@pytest.mark.parametrize("capsules", [8, 6, 5])
def test_a_map_is_routed_as_the_set_of_its_positions(capsules):
    maps = torch.randn(2, 7, 5, 4, capsules).permute(0, 4, 3, 1, 2)
    for layer in (nn.MixLinear(35 * capsules, 4, 10, 4), uneven(nn.DynamicLinear(35 * capsules, 4, 10, 4))):
        torch.testing.assert_close(layer(maps), layer(ops.flatten_positions(maps)))
    layer = nn.MixLinear(35 * capsules, 4, 10, 4)
    assert_agrees(layer, lambda layer, x: oracles.mix(layer, oracles.flatten(x))[0], [maps.shape], torch.float32)


def test_the_order_of_the_children_is_irrelevant():
    layer, children, order = uneven(nn.DynamicLinear(23, 4, 10, 4)), torch.randn(3, 23, 4) / 3, torch.randperm(23)
    expected = layer(children)
    layer.weight.data = layer.weight.data[order]
    torch.testing.assert_close(layer(children[:, order]), expected)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.DynamicConv2d(8, 4, 8, 4, 3, padding=1),
        lambda: nn.DynamicConv2d(8, 4, 8, 4, 3, padding=1, iterations=1),
        lambda: nn.InvertedConv2d(8, 4, 8, 4, 3, padding=1),
        lambda: nn.EMConv2d(8, 4, 8, 4, 3, padding=1),
        lambda: nn.SelfRoutingConv2d(8, 4, 8, 4, 3, padding=1),
        lambda: nn.MixConv2d(8, 4, 8, 4, 1, input_size=8),
    ],
)
def test_a_signal_survives_a_deep_stack(build):
    stack, poses = torch.nn.Sequential(*(build() for _ in range(8))), ops.squash(torch.randn(4, 8, 4, 8, 8))
    paired = isinstance(stack[0], nn.EMConv2d | nn.SelfRoutingConv2d)
    with torch.no_grad():
        outputs = stack((poses, torch.rand(4, 8, 8, 8))).poses if paired else stack(poses)
    assert 0.01 < outputs.std(0).mean() < 100


def test_votes_are_not_kept_for_backward(path):
    batch, children, parents, dim = 8, 200, 64, 16
    poses, activations = torch.randn(batch, children, dim, dtype=path), torch.rand(batch, children, dtype=path)
    for kind in (nn.DynamicLinear, nn.InvertedLinear, nn.EMLinear, nn.SelfRoutingLinear):
        layer = kind(children, dim, parents, dim).to(path)
        with record_saved_bytes(layer) as saved:
            layer((poses, activations) if kind in (nn.EMLinear, nn.SelfRoutingLinear) else poses)
        assert sum(saved) < batch * children * parents * dim * path.itemsize / 4, kind


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.InvertedLinear(4, 8, 4, 8), 'one square size.*pose="vector"'),
        (lambda: nn.EMConv2d(4, 16, 4, 4, 3), "one square size"),
        (lambda: nn.DynamicLinear(4, 4, 4, 4, iterations=0), "at least 1 for iterations"),
        (lambda: nn.EMLinear(4, 4, 4, 4, min_variance=0), "above 0 for min_variance"),
        (lambda: nn.InvertedLinear(4, 4, 4, 1, pose="vector"), "at least 2 numbers"),
        (lambda: nn.MixLinear(4, 4, 2, 1), "out_dim of at least 2"),
        (lambda: nn.MixConv2d(4, 4, 4, 4, 3, input_size=2), "2x2 map is too small .* 3x3"),
        (lambda: nn.MixConv2d(4, 4, 4, 4, 3, input_size=6)(torch.zeros(1, 4, 4, 7, 6)), "H=6, W=6"),
        (lambda: nn.ConcurrentRouting(nn.InvertedLinear(4, 4, 4, 4)), "iterations=1"),
        (
            lambda: nn.EMLinear(4, 4, 4, 4)((torch.zeros(2, 4, 4), torch.zeros(2, 4, 1))),
            r"activations of the shape \[2, 4\]",
        ),
    ],
)
def test_mistakes_are_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()
