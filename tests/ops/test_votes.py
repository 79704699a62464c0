"""The routing primitives, and how their kernels live with the rest of torch."""

import copy
import subprocess
import sys
import warnings
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from capsnets import nn, ops
from capsnets.ops.votes import definition, operator
from tests import routing_oracles as oracles
from tests.agreement import GradientPenalty, assert_agrees, assert_near, uneven

pytestmark = pytest.mark.usefixtures("shared_out")


class Primitive(torch.nn.Module):
    def __init__(self, use, *shape):
        super().__init__()
        self.use, self.weight = use, torch.nn.Parameter(torch.randn(shape) / shape[1] ** 0.5)

    def forward(self, children, *operands):
        return self.use(ops.Votes(children, self.weight), *operands)


def gaussians(means, spreads, log_weights):
    return ops.Gaussians(means, spreads.square() + 2, log_weights)


def log_densities(votes, *operands):
    means, variances, log_weights = gaussians(*operands)
    normal = torch.distributions.Normal(means[:, None], variances[:, None].sqrt())
    return normal.log_prob(votes).sum(3) + log_weights[:, None]


def moments(votes, mass, *operands):
    shares, offsets = log_densities(votes, *operands).softmax(2) * mass[..., None], votes - operands[0][:, None]
    return torch.cat([shares.sum(1)[..., None], oracles.gather(shares, offsets), oracles.gather(shares, offsets**2)], 2)


def our_moments(votes, mass, *operands):
    counts, *sums = votes.moments(mass, gaussians(*operands))
    return torch.cat([counts[..., None], *sums], 2)


# Ours, the same on stored votes, and the operands' axes.
PRIMITIVES = {
    "total": (ops.Votes.total, lambda votes: votes.sum(1), []),
    "gather": (ops.Votes.gather, lambda votes, couplings: oracles.gather(couplings, votes), ["nij"]),
    "agree": (ops.Votes.agree, oracles.agree, ["njh"]),
    "route": (
        ops.Votes.route,
        lambda votes, poses: oracles.gather(oracles.agree(votes, poses).softmax(2), votes),
        ["njh"],
    ),
    "log_densities": (lambda votes, *rest: votes.log_densities(gaussians(*rest)), log_densities, ["njh", "njh", "nj"]),
    "log_evidence": (
        lambda votes, *rest: votes.log_evidence(gaussians(*rest)),
        lambda *operands: log_densities(*operands).logsumexp(2),
        ["njh", "njh", "nj"],
    ),
    "moments": (our_moments, moments, ["ni", "njh", "njh", "nj"]),
}


def assert_primitive_agrees(name, dtype, n, i, j, rows, columns, out_columns, layout="contiguous"):
    ours, exact, axes = PRIMITIVES[name]
    sizes = {"n": n, "i": i, "j": j, "h": rows * out_columns}
    assert_agrees(
        Primitive(ours, i, columns, out_columns, j),
        lambda layer, children, *operands: exact(oracles.votes_of(layer, children), *operands),
        [(n, i, rows * columns), *([sizes[axis] for axis in operand] for operand in axes)],
        dtype,
        layout,
    )


@pytest.mark.parametrize("name", PRIMITIVES)
@settings(max_examples=5)
@given(
    n=st.sampled_from([1, 3, 17, 70]),
    i=st.sampled_from([1, 2, 9]),
    j=st.sampled_from([1, 3, 8, 10, 33]),
    pose=st.sampled_from([(1, 1, 1), (1, 9, 5), (2, 3, 3), (4, 4, 4)]),
    layout=st.sampled_from(["contiguous", "reversed", "gaps"]),
)
def test_each_primitive_equals_its_sum_over_stored_votes(name, n, i, j, pose, layout):
    assert_primitive_agrees(name, torch.float32, n, i, j, *pose, layout)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_the_definition_gives_the_same_in_pieces(name, monkeypatch):
    monkeypatch.setattr(definition, "VOTES_AT_ONCE", 200)
    assert_primitive_agrees(name, torch.float64, 3, 7, 5, 2, 3, 3)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("samples", "children"), [(37, 2), (3, 41)])
def test_workers_may_split_the_samples_or_the_children(threads, samples, children, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    assert_primitive_agrees("moments", torch.float32, samples, children, 10, 2, 3, 3)


@pytest.mark.parametrize("build", [lambda: nn.DynamicLinear(130, 4, 10, 4), lambda: nn.MixLinear(130, 4, 10, 4)])
def test_a_broken_sample_spoils_no_other(build):
    layer, children = uneven(build()), torch.randn(6, 130, 4, requires_grad=True)
    children.data[[2, 5], :, 0] = torch.tensor([[torch.nan], [torch.inf]])
    outputs = layer(children)
    (grad,) = torch.autograd.grad(outputs.square().sum(), children)
    for tensor in (outputs, grad):
        assert tensor.flatten(1).isfinite().all(1).tolist() == [True, True, False, True, True, False]


def test_chained_passes_allow_unused_results_and_repeated_backward():
    def branching(votes, poses):
        first, _unused = votes.route(poses), votes.agree(poses)
        with torch.no_grad():
            constant = votes.total()
        result = first + votes.route(first / 9) + constant
        votes.total()
        return result

    layer, inputs = Primitive(branching, 5, 3, 4, 6), [torch.randn(2, 5, 3), torch.randn(2, 6, 4)]
    exact = copy.deepcopy(layer).double()
    (expected,) = torch.autograd.grad(exact(*(tensor.double() for tensor in inputs)).sum(), exact.weight)
    loss = layer(inputs[0], inputs[1].requires_grad_()).sum()
    torch.autograd.grad(loss, inputs[1], retain_graph=True)
    for _ in range(2):
        assert_near(torch.autograd.grad(loss, layer.weight, retain_graph=True)[0], expected, 2e-5)


@pytest.mark.parametrize("parents", [3, 16])
def test_results_may_be_changed_in_place(parents):
    layer = Primitive(lambda votes: votes.agree(votes.total().div_(2)).div_(2), 5, 3, 4, parents)

    def exact(layer, children):
        votes = oracles.votes_of(layer, children)
        return oracles.agree(votes, votes.sum(1)) / 4

    assert_agrees(layer, exact, [(2, 5, 3)], torch.float32)


def test_frozen_weights_get_no_gradient_and_pass_the_childrens_on(monkeypatch):
    layer, children = uneven(nn.DynamicLinear(23, 4, 10, 4)), torch.randn(3, 23, 4, requires_grad=True)
    (expected,) = torch.autograd.grad(layer(children).sum(), children)
    made, make = [], operator._zero_gradient
    monkeypatch.setattr(operator, "_zero_gradient", lambda of: made.append(of.shape) or make(of))
    assert torch.equal(torch.autograd.grad(layer.requires_grad_(False)(children).sum(), children)[0], expected)
    assert made == [children.shape]


def stack():
    return torch.nn.Sequential(
        nn.PoseNorm(4), nn.InvertedConv2d(3, 4, 5, 4, 2), nn.DynamicConv2d(5, 4, 5, 4, 1), nn.MixLinear(20, 4, 6, 4)
    )


def test_gradients_can_be_differentiated_again():
    layer, capsules = GradientPenalty(uneven(stack())), torch.randn(2, 3, 4, 3, 3, requires_grad=True)
    exact = copy.deepcopy(layer).double()
    layer(capsules).square().sum().backward()
    exact(capsules.double()).square().sum().backward()
    for ours, expected in zip(layer.parameters(), exact.parameters(), strict=True):
        assert_near(ours.grad, expected.grad, 1e-3)


class EMStack(torch.nn.Sequential):
    def __init__(self):
        super().__init__(nn.SelfRoutingConv2d(3, 4, 5, 4, 1), nn.EMConv2d(5, 4, 2, 4, 2), nn.EMPool(2, 4, 2, 4))

    def forward(self, capsules):
        return oracles.join(*super().forward((capsules, capsules[:, :, 0].sigmoid())))


@pytest.mark.parametrize("build", [stack, EMStack])
@pytest.mark.slow
def test_compile_export_and_transforms_give_the_same(build):
    layers, capsules = uneven(build()), torch.randn(2, 3, 4, 3, 3)
    expected = layers(capsules)
    expected_grads = torch.autograd.grad(expected.sin().sum(), list(layers.parameters()))
    for kernels in (True, False):
        with ops.use_kernels(kernels):
            outputs = torch.compile(layers, fullgraph=True, backend="aot_eager")(capsules)
        for grad, eager in zip(
            torch.autograd.grad(outputs.sin().sum(), list(layers.parameters())), expected_grads, strict=True
        ):
            assert_near(grad, eager, 1e-3)

    exported = torch.export.export(layers, (capsules,))
    assert not [node for node in exported.graph.nodes if "capsnets" in str(node.target)]
    assert_near(exported.module()(capsules), expected, 1e-3)
    if hasattr(torch.jit, "trace"):  # torch 2.16 has dropped it
        with warnings.catch_warnings(action="ignore"):
            assert_near(torch.jit.trace(layers, capsules)(capsules), expected, 1e-3)
    assert_near(torch.vmap(layers)(capsules[:, None])[:, 0], expected, 1e-3)


def test_operators_follow_torch_library_rules():
    def leaves(*shapes):
        return tuple(None if shape is None else torch.randn(shape, requires_grad=True) for shape in shapes)

    votes, parents, operators = [(2, 5, 6), (5, 3, 4, 7)], (2, 8, 7), torch.ops.capsnets
    for registered, operands in (
        (operators.mix, leaves((2, 3, 4, 5), (4, 7), (15, 6))),
        (operators.score_taps, (*leaves((2, 5, 6, 4, 3), (2, 5, 4, 7)), [3, 2], [2, 1])),
        (operators.pose_norm, (*leaves((2, 4, 5), (4,), (4,)), 2, 1e-5)),
        (operators.squash, leaves((2, 4, 5))),
        (operators.vote_pass, (*leaves(*votes, None, None, None, parents, None), "scores", False)),
        (operators.vote_pass, (*leaves(*votes, None, (2, 5), (2, 7), parents, parents), "sums", False)),
    ):
        assert set(torch.library.opcheck(registered, operands).values()) == {"SUCCESS"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.slow
def test_backward_makes_one_weight_gradient_and_no_couplings():
    """The weights are 320 MB and the votes would be 1.3 GB. One set of couplings would be 80 MB."""
    script = """
import re, torch
from pathlib import Path
from capsnets.nn import DynamicLinear
def megabytes(name):
    return int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) / 1e3
DynamicLinear(8, 8, 100, 16)(torch.randn(32, 8, 8)).sum().backward()
layer, children = DynamicLinear(32 * 14 * 14, 8, 100, 16), torch.randn(32, 32 * 14 * 14, 8, requires_grad=True)
before = megabytes("VmRSS")
layer(children).sum().backward()
print(megabytes("VmHWM") - before - layer.weight.nbytes / 1e6)
"""
    assert float(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout) < 80


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: ops.Votes(torch.zeros(2, 4, 3), torch.zeros(5, 3, 4, 6)), r"capsules=5, dim\], but got \[2, 4, 3\]"),
        (lambda: ops.Votes(torch.zeros(2, 5, 4), torch.zeros(5, 3, 4, 6)), "a multiple of 3 numbers, but got 4"),
        (lambda: ops.Votes(torch.zeros(2, 5, 3), torch.zeros(5, 3, 4, 6)).route(torch.zeros(1, 6, 4)), "batch=2"),
        (lambda: ops.Votes(torch.zeros(2, 5, 3), torch.zeros(5, 3, 4, 6)).gather(torch.zeros(2, 6, 5)), "children=5"),
        (lambda: ops.mix_linear(torch.zeros(2, 5, 3), torch.zeros(3, 6), torch.zeros(4, 2)), "children=5"),
        (lambda: ops.pose_norm(torch.zeros(2, 5, 4), torch.zeros(4), torch.zeros(3)), "bias takes the shape"),
    ],
)
def test_kernels_are_never_given_operands_that_do_not_fit(use, message):
    with pytest.raises(ValueError, match=message):
        use()
