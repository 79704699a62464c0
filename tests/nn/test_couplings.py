"""The couplings and the votes that a layer reports are the ones behind its output."""

import pytest
import torch
import torch.nn.functional as F

from capsnets import nn, ops
from tests import routing_oracles as oracles
from tests.agreement import assert_near, uneven

WINDOW = {"kernel_size": (2, 3), "stride": (1, 2), "padding": (1, 1)}
EM = {"inverse_temperature": 0.05, "min_variance": 0.05}


def random_map(*shape):
    return torch.randn(shape, dtype=torch.float64) / 2


def weighted_sum(couplings, votes):
    return (couplings.unsqueeze(3) * votes).sum(1)


def couplings_of(oracle):
    return lambda *inputs: oracle(*inputs)[1]


@pytest.mark.parametrize("pose", ["vector", "matrix"])
def test_dense_votes_and_their_gradients_between_other_passes(path, pose):
    layer = nn.RoutedLinear(7, 4, 5, 4, pose, dtype=path)
    children = torch.randn(3, 7, 4, dtype=path, requires_grad=True)
    parents = torch.randn(3, 5, 4, dtype=path)
    votes = layer.votes(children)
    exact_votes = oracles.votes_of(layer, children)
    actual = votes.agree(parents)[..., None] * votes.to_dense() + votes.total()[:, None]
    expected = oracles.agree(exact_votes, parents)[..., None] * exact_votes + exact_votes.sum(1, keepdim=True)
    assert_near(actual, expected, 1e-5)
    assert_near(layer.dense_votes(children), exact_votes, 1e-5)
    grads, exact_grads = (torch.autograd.grad(y.square().sum(), [children, layer.weight]) for y in (actual, expected))
    for grad, exact_grad in zip(grads, exact_grads, strict=True):
        assert_near(grad, exact_grad, 1e-5)


@pytest.mark.parametrize(
    ("layer_type", "oracle"),
    [
        (nn.DynamicConv2d, oracles.dynamic),
        (nn.InvertedConv2d, oracles.inverted),
        (nn.SelfRoutingConv2d, oracles.self_routing),
    ],
)
def test_each_window_has_its_routers_couplings_and_votes(layer_type, oracle):
    layer = uneven(layer_type(3, 4, 5, 4, **WINDOW)).double()
    maps = [random_map(2, 3, 4, 6, 7)]
    capsules = maps[0]
    if layer_type is nn.SelfRoutingConv2d:
        maps.append(random_map(2, 3, 6, 7).sigmoid())
        capsules = tuple(maps)
    assert_near(layer.couplings(capsules), oracles.on_windows(layer, couplings_of(oracle), *maps), 1e-10)
    assert_near(layer.dense_votes(capsules), oracles.on_windows(layer, oracles.votes_of, maps[0]), 1e-10)


def test_a_router_without_couplings_gives_none_for_its_windows():
    class EvenConv2d(nn.RoutedConv2d):
        router_type = nn.RoutedLinear

    assert EvenConv2d(3, 4, 5, 2, 3).couplings(torch.randn(2, 3, 4, 6, 7)) is None


def test_efficient_windows():
    layer = uneven(nn.EfficientConv2d(3, 4, 5, 2, **WINDOW)).double()
    capsules = random_map(2, 3, 4, 6, 7)
    sums = weighted_sum(layer.couplings(capsules), layer.dense_votes(capsules))  # the prior starts at zero
    assert_near(ops.exp_squash(sums), layer(capsules), 1e-10)


def test_inverted_windows_start_from_the_given_parents():
    layer = nn.InvertedConv2d(3, 4, 5, 4, **WINDOW).double()
    capsules = random_map(2, 3, 4, 6, 7)
    parents = torch.randn_like(layer(capsules))
    expected = oracles.on_windows(layer, couplings_of(oracles.inverted), capsules, parents=parents)
    assert_near(layer.couplings(capsules, parents), expected, 1e-10)


@pytest.mark.parametrize("iterations", [1, 3])
def test_concurrent_routing_with_a_convolutional_last_layer(iterations):
    layers = [nn.InvertedConv2d(3, 4, 5, 4, 3, iterations=1), nn.InvertedConv2d(5, 4, 6, 4, 2, iterations=1)]
    stack = nn.ConcurrentRouting(*layers, iterations=iterations).double()
    capsules = random_map(2, 3, 4, 6, 7)
    sums = weighted_sum(stack.couplings(capsules), stack.dense_votes(capsules))
    assert_near(layers[-1].router.norm(sums), oracles.concurrent(stack, capsules), 1e-10)


@pytest.mark.parametrize("iterations", [1, 3])
def test_em_windows_compete_for_a_child(iterations):
    layer = uneven(nn.EMConv2d(3, 4, 5, 4, (2, 3), (1, 2), iterations=iterations, **EM)).double()
    capsules = (random_map(2, 3, 4, 6, 7), random_map(2, 3, 6, 7).sigmoid())
    couplings = layer.couplings(capsules)
    assert_near(couplings, oracles.em_windows(layer, *capsules)[1], 1e-8)
    assert couplings.sum().item() == pytest.approx(capsules[1].numel())  # each child is shared out once


def test_em_pools_votes_have_their_coordinates():
    layer = uneven(nn.EMPool(3, 4, 5, 4, **EM)).double()
    capsules = (random_map(2, 3, 4, 6, 7), random_map(2, 3, 6, 7).sigmoid())
    shares = layer.couplings(capsules) * oracles.flatten(capsules[1])[..., None]
    means = weighted_sum(shares, layer.dense_votes(capsules)) / (shares.sum(1)[..., None] + 1e-6)
    assert_near(means, layer(capsules).poses, 1e-8)


def test_mix_windows_have_the_same_couplings_everywhere():
    layer = nn.MixConv2d(3, 4, 6, 5, (2, 3), (1, 2), input_size=(6, 8)).double()
    capsules = random_map(2, 3, 4, 6, 8)
    windows, grid = oracles.cut(layer, capsules)
    _, expected = oracles.mix(layer, torch.cat(windows, 2))
    assert_near(layer.couplings(capsules), expected[..., None, None].expand(-1, -1, -1, *grid), 1e-10)


@pytest.mark.parametrize("iterations", [1, 3])
def test_deepcaps(iterations):
    layer = nn.DeepCapsConv2d(3, 4, 5, 2, **WINDOW, iterations=iterations).double()
    capsules = random_map(2, 3, 4, 6, 7)
    sums = weighted_sum(layer.couplings(capsules), layer.dense_votes(capsules))
    assert_near(ops.squash(sums + layer.bias[..., None, None]), layer(capsules), 1e-10)


def test_attention():
    layer = nn.AttentionConv2d(3, 4, 5, 2, **WINDOW).double().eval()
    capsules = random_map(2, 3, 4, 6, 7)
    sums = weighted_sum(layer.couplings(capsules), layer.dense_votes(capsules))
    assert_near(layer.activation(sums), layer(capsules), 1e-10)


def test_degrees():
    layer = nn.DegreeConv2d(3, 2, 5, 4, 3).double().eval()
    capsules = random_map(2, 3, 2, 4, 6, 7)
    sums = weighted_sum(layer.couplings(capsules), layer.dense_votes(capsules))
    assert_near(oracles.squash(sums.movedim(2, -1)).movedim(-1, 2), layer(capsules), 1e-10)


def test_group_pooling():
    layer = nn.GroupPool2d(3, 5).double()
    capsules = (F.normalize(random_map(2, 3, 2, 4, 6), dim=2), random_map(2, 3, 4, 6).sigmoid())
    blocks = ops.Windows((4, 6), kernel_size=2, stride=2)
    shares = layer.couplings(capsules) * blocks.join(blocks.split(capsules[1])).unsqueeze(2)
    assert_near(F.normalize(weighted_sum(shares, layer.dense_votes(capsules)), dim=2), layer(capsules).poses, 1e-10)
