"""What layers say about their cost, their weights and their fusion."""

import pytest
import torch
from torch.nn import Sequential

from capsnets import nn
from capsnets.deploy.fused_inference import Inference
from capsnets.deploy.fusion import can_fuse, fuse_model
from capsnets.nn.fused import FusedConv2d
from tests.agreement import assert_near, unsettle

SHAPE = (2, 3, 4, 5, 6)


def conv():
    return nn.PTConv2d(3, 4, 3, 4, 3, padding=1)


def norm():
    layer = nn.CapsuleBatchNorm(3, activation="relu")
    unsettle(layer)
    return layer


@pytest.mark.parametrize(
    ("build", "shape", "expected"),
    [
        (nn.Squash, SHAPE, (0, 0)),
        (lambda: nn.PrimaryCapsules(3, 2, 4), (2, 3, 5, 6), (30 * 3 * 8, 0)),
        (lambda: nn.PrimaryCapsules(3, 2, 4, norm="layer"), (2, 3, 5, 6), (30 * 3 * 8, 2 * 30 * 8)),
        (lambda: nn.PreActivated(torch.nn.Identity(), conv()), SHAPE, (30 * (3 * 4 * 4 + 4 * 3 * 3 * 9), 0)),
        (lambda: nn.PTConv1d(3, 4, 5, 2, 3), (2, 3, 4, 9), (9 * 3 * 4 * 2 + 7 * 2 * 5 * 3 * 3, 0)),
        (lambda: nn.DynamicConv2d(3, 4, 5, 2, 3), SHAPE, (12 * 27 * 4 * 5 * 2, 0)),
        (lambda: nn.SquashConv2d(3, 4, 5, 2, 3), SHAPE, None),
    ],
)
def test_costs(build, shape, expected):
    layer = build()
    inputs = torch.randn(shape)
    assert layer.count_macs(inputs.shape, layer(inputs).shape) == expected


def test_weight_matrices():
    assert nn.PTLinear(3, 1, 5, 2).weight_matrices() == {"tuning_weight": "stack"}
    assert conv().weight_matrices() == {"tuning_weight": "stack", "prediction_weight": "pose_stack"}
    assert nn.SelfRoutingLinear(3, 4, 5, 0).weight_matrices() == {"gate_weight": "votes"}
    assert nn.DynamicConv2d(3, 4, 5, 2, 3).weight_matrices() == {}


class Scale(nn.Layer):
    """A user's layer that takes the values of a parameter, a child and a plain tensor when it is fused."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(2.0))
        self.child = torch.nn.Linear(1, 1)
        self.factor = torch.tensor(3.0)

    def forward(self, capsules):
        return capsules * (self.weight * self.child.weight * self.factor)

    def fuse(self):
        return Times((self.weight * self.child.weight * self.factor).item())


class Times(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, capsules):
        return capsules * self.factor


class Block(nn.Layer):
    chain = ("conv", "norm")
    chain_takes_shortcut = True

    def __init__(self):
        super().__init__()
        self.conv = conv()
        self.norm = norm()

    def forward(self, capsules):
        return self.norm(self.conv(capsules), capsules)

    def fuse(self):
        return None


def fused_and_checked(model):
    inputs = torch.randn(SHAPE)
    with torch.no_grad():
        expected = model.eval()(inputs)
        fused = fuse_model(model)
        assert_near(fused(inputs), expected, 1e-5)
        assert torch.equal(model(inputs), expected)
    return fused


def test_a_users_layer_opts_in_by_defining_fuse():
    fused = fused_and_checked(Sequential(conv(), norm(), Scale()))
    assert [type(layer) for layer in fused] == [FusedConv2d, torch.nn.Identity, Times]


def test_a_users_chain_is_fused_and_keeps_its_shortcut():
    fused = fused_and_checked(Block())
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused.modules())


@pytest.mark.parametrize("name", ["weight", "child.weight", "factor"])
def test_edits_to_a_users_fused_layer_are_noticed(name):
    model = Scale().eval()
    inference = Inference(model)
    inputs = torch.randn(SHAPE)
    before = inference(inputs)
    (dict(model.named_parameters()) | {"factor": model.factor})[name].data.neg_()
    assert_near(inference(inputs), -before, 1e-6)


def test_an_inherited_fuse_does_not_opt_in():
    class Negated(nn.PTConv2d):
        def forward(self, capsules):
            return -super().forward(capsules)

    assert not can_fuse(Sequential(Negated(3, 4, 3, 4), norm()))


def test_the_fusion_of_an_overridden_forward_is_not_inherited():
    class NegatedNorm(nn.CapsuleBatchNorm):
        def forward(self, capsules):
            return -super().forward(capsules)

        def fuse(self):
            return None

    class Tapped(Block):
        def forward(self, capsules):
            hidden = self.conv(capsules)
            return self.norm(hidden) + hidden

        def fuse(self):
            return None

    fused = fused_and_checked(Sequential(conv(), NegatedNorm(3, activation="relu"), conv(), Tapped()))
    assert [type(layer) for layer in fused] == [FusedConv2d, NegatedNorm, FusedConv2d, Tapped]
