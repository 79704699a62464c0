"""What capsule users trip over, checked for every public layer."""

import pytest
import torch

from capsnets import nn
from tests.routing_oracles import join


class Joined(torch.nn.Module):
    """Lets a layer of activated capsules take and return one tensor."""

    def __init__(self, layer, prepare=lambda features: features):
        super().__init__()
        self.layer, self.prepare = layer, prepare

    def forward(self, inputs):
        return join(*self.layer(self.prepare(inputs)))


def activated(layer):
    """All-zero poses get activations of zero too."""
    return Joined(layer, lambda poses: (poses, poses.select(min(2, poses.ndim - 1), 0).tanh().square()))


class Steered(nn.SteeredConv2d):
    def forward(self, features):
        return super().forward(features, features[:, None, :2].tanh())


MAP, SET, FEATURES = (3, 6, 4, 5, 7), (3, 6, 4), (3, 6, 5, 7)
# How to build each layer, what it takes, and whether it knows how many capsules to expect.
LAYERS = {
    "AdaptiveMeanPool2d": (lambda: nn.AdaptiveMeanPool2d(2), MAP, False),
    "CapsuleBatchNorm": (lambda: nn.CapsuleBatchNorm(6, activation="relu"), MAP, True),
    "FlattenPositions": (nn.FlattenPositions, MAP, False),
    "GatedPool": (lambda: nn.GatedPool(6, 4), MAP, True),
    "GeneratedLogits": (lambda: nn.GeneratedLogits(6, 4, 2), SET, True),
    "Lengths": (nn.Lengths, SET, False),
    "MeanPool": (nn.MeanPool, MAP, False),
    "MeanPool2d": (lambda: nn.MeanPool2d(2), MAP, False),
    "PTConv2d": (lambda: nn.PTConv2d(6, 4, 3, 2, 3, padding=1, bias=True), MAP, True),
    "PTLinear": (lambda: nn.PTLinear(6, 4, 3, 2), SET, True),
    "PreActivated": (
        lambda: nn.PreActivated(nn.CapsuleBatchNorm(6, activation="relu"), nn.PTConv2d(6, 4, 3, 2, 3)),
        MAP,
        True,
    ),
    "ScalarConv2d": (lambda: nn.ScalarConv2d(6, 3, 3), (3, 6, 1, 5, 7), True),
    "Squash": (nn.Squash, SET, False),
    "ToCapsuleMap": (lambda: nn.ToCapsuleMap(2), FEATURES, False),
    "ToFeatureMap": (nn.ToFeatureMap, MAP, False),
    "UnflattenPositions": (lambda: nn.UnflattenPositions(1, 3), SET, False),
    "ActivatedPrimaryCapsules": (lambda: Joined(nn.ActivatedPrimaryCapsules(6, 3, 4, batch_norm=True)), FEATURES, True),
    "ConcurrentRouting": (lambda: nn.ConcurrentRouting(nn.InvertedConv2d(6, 4, 3, 4, 3, iterations=1)), MAP, True),
    "DynamicConv2d": (lambda: nn.DynamicConv2d(6, 4, 3, 2, 3, padding=1, bias=True), MAP, True),
    "DynamicLinear": (lambda: nn.DynamicLinear(6, 4, 3, 2), SET, True),
    "EMConv2d": (lambda: activated(nn.EMConv2d(6, 4, 3, 4, 3, 2, padding=1)), MAP, True),
    "EMLinear": (lambda: activated(nn.EMLinear(6, 4, 3, 4)), SET, True),
    "EMPool": (lambda: activated(nn.EMPool(6, 4, 3, 4)), MAP, True),
    "InvertedConv2d": (lambda: nn.InvertedConv2d(6, 4, 3, 4, 3, padding=1), MAP, True),
    "InvertedLinear": (lambda: nn.InvertedLinear(6, 4, 3, 4), SET, True),
    "LinearDecoder": (lambda: nn.LinearDecoder(6, 4, 1, 5), SET, True),
    "MixConv2d": (lambda: nn.MixConv2d(6, 4, 3, 2, 3, 2, input_size=(5, 7)), MAP, True),
    "MixLinear": (lambda: nn.MixLinear(6, 4, 4, 2), SET, True),
    "PoseNorm": (lambda: nn.PoseNorm(4), MAP, False),
    "PrimaryCapsules": (lambda: nn.PrimaryCapsules(6, 3, 8, 3, bias=True, norm="halves"), FEATURES, True),
    "SelfRoutingConv2d": (lambda: activated(nn.SelfRoutingConv2d(6, 4, 3, 2, 3, padding=1)), MAP, True),
    "SelfRoutingLinear": (lambda: activated(nn.SelfRoutingLinear(6, 4, 3, 2)), SET, True),
    "TransposedConvDecoder": (lambda: nn.TransposedConvDecoder(6, 4, 1, 5), SET, True),
    "AttentionConv2d": (lambda: nn.AttentionConv2d(6, 4, 3, 2, 3), MAP, True),
    "CapsuleBatchNorm1d": (lambda: nn.CapsuleBatchNorm1d(6), (*SET, 5), True),
    "CapsuleBatchNorm3d": (lambda: nn.CapsuleBatchNorm3d(6), (*MAP, 2), True),
    "CapsuleTanh": (lambda: nn.CapsuleTanh(6, 4), MAP, True),
    "DeepCapsConv2d": (lambda: nn.DeepCapsConv2d(6, 4, 3, 2, 3), MAP, True),
    "DegreeConv2d": (lambda: nn.DegreeConv2d(6, 2, 2, 3, 3).eval(), (3, 6, 2, 4, 5, 7), True),
    "EfficientConv2d": (lambda: nn.EfficientConv2d(6, 4, 3, 2, 3), MAP, True),
    "EfficientLinear": (lambda: nn.EfficientLinear(6, 4, 3, 2), SET, True),
    "GroupPool2d": (lambda: activated(nn.GroupPool2d(6, 3)), (3, 6, 2, 4, 6), True),
    "GrowingDecoder": (lambda: nn.GrowingDecoder(6, 4, 1, 5), SET, True),
    "P4Block": (lambda: nn.P4Block(6, 3, 3), MAP, True),
    "P4Conv2d": (lambda: nn.P4Conv2d(6, 3, 3), MAP, True),
    "PTConv1d": (lambda: nn.PTConv1d(6, 4, 3, 2, 3), (*SET, 5), True),
    "PTConv3d": (lambda: nn.PTConv3d(6, 4, 3, 2, 2, padding=1, bias=True), (*MAP, 2), True),
    "SharedDecoder": (lambda: nn.SharedDecoder(6, 4, 1, 5), SET, True),
    "SobelPoses": (lambda: Joined(nn.SobelPoses()), FEATURES, False),
    "SquashConv2d": (lambda: nn.SquashConv2d(6, 4, 3, 2, 3), MAP, True),
    "SteeredConv2d": (lambda: Steered(6, 3), FEATURES, True),
    "UpsamplingDecoder": (lambda: nn.UpsamplingDecoder(6, 4, 1, 5), SET, True),
}
NOT_LAYERS = {"Activated", "RoutedConv2d", "RoutedLinear", "binary_cross_entropy_loss", "margin_loss", "spread_loss"}
pytestmark = pytest.mark.parametrize("name", sorted({*nn.__all__} - NOT_LAYERS))


def test_a_sample_does_not_depend_on_its_batch(name):
    build, shape, _ = LAYERS[name]
    layer, inputs = build().eval(), torch.randn(shape)
    for router in (own for own in layer.modules() if isinstance(own, nn.DynamicLinear)):
        nn.RoutedLinear.reset_parameters(router)  # its first weights lie at a tie between the parents
    together = layer(inputs)
    torch.testing.assert_close(layer(inputs[1:2]), together[1:2])
    assert layer(inputs[:0]).shape == (0, *together.shape[1:])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scale", [0, 1000])
@pytest.mark.slow
def test_values_and_gradients_stay_finite(name, dtype, scale):
    build, shape, _ = LAYERS[name]
    layer, inputs = build().to(dtype), (scale * torch.randn(shape)).to(dtype).requires_grad_()
    outputs = layer(inputs)
    grads = [] if name == "SobelPoses" else torch.autograd.grad(outputs.mean(), [inputs, *layer.parameters()])
    assert outputs.dtype == dtype
    assert all(tensor.isfinite().all() for tensor in (outputs, *grads))


def test_a_wrong_shape_is_an_error(name):
    build, shape, counts_capsules = LAYERS[name]
    wrong_shapes = [shape[1:], (*shape, 1)] + [(shape[0], 2 * shape[1], *shape[2:])] * counts_capsules
    for wrong in wrong_shapes:
        with pytest.raises(ValueError, match=rf"takes the shape \[batch, .*but got \[{wrong[0]}, {wrong[1]}"):
            build()(torch.zeros(wrong))
