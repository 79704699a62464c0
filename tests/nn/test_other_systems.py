"""The layers of DeepCaps, AR-CapsNet, Efficient-CapsNet, SOVNET and GCaps, against their equations written out."""

import cmath
import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import capsnets
from capsnets import nn, ops
from tests.agreement import assert_agrees, assert_near
from tests.forms import SMALL
from tests.routing_oracles import join


def shaken(layer):
    with torch.no_grad():
        for weight in layer.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return layer


def squash(poses, axis):
    squared = poses.square().sum(axis, keepdim=True)
    return poses * squared / (1 + squared) / (squared + 1e-7).sqrt()


def test_squash_conv(path):
    def oracle(layer, capsules):
        weight = layer.conv.weight.view(3, 5, 2, 4, 3, 3).permute(1, 0, 3, 2, 4, 5).reshape(15, 8, 3, 3)
        return squash(F.conv2d(capsules.flatten(1, 2), weight, stride=2, padding=1).unflatten(1, (5, 3)), 2)

    assert_agrees(nn.SquashConv2d(4, 2, 5, 3, 3, 2, 1), oracle, [(2, 4, 2, 5, 6)], path)


def test_deepcaps_routing(path):
    def oracle(layer, capsules):
        planes = torch.stack([F.conv2d(child, layer.conv.weight, padding=1) for child in capsules.unbind(1)], 1)
        votes = planes.unflatten(2, (3, 5)).transpose(2, 3)
        logits = torch.zeros_like(votes[:, :, :, 0])
        for _ in range(3):
            couplings = logits.exp() / logits.exp().sum((2, 3, 4), keepdim=True)
            parents = squash(torch.einsum("nijhw,nijehw->njehw", couplings, votes) + layer.bias[..., None, None], 2)
            logits = logits + torch.einsum("nijehw,njehw->nijhw", votes, parents)
        return parents

    layer = shaken(nn.DeepCapsConv2d(4, 2, 5, 3, 3, padding=1))
    layer.conv.weight.data.uniform_(-2.5, 2.5)
    assert_agrees(layer, oracle, [(2, 4, 2, 3, 2)], path)


@pytest.mark.parametrize(("sizes", "residual"), [((4, 2, 5, 3, 3, 2, 1), False), ((4, 2, 4, 2, 3, 1, 1), True)])
def test_attention_routing(path, sizes, residual):
    def oracle(layer, capsules):
        votes = [
            F.conv2d(capsules[:, m], layer.weight[m].unflatten(2, (3, 3)), layer.bias[m].flatten(), *sizes[5:])
            for m in range(4)
        ]
        parents = []
        for j, parent_votes in enumerate(torch.stack(votes, 1).unflatten(2, sizes[2:4]).unbind(2)):
            logits = torch.stack(
                [(parent_votes * layer.attention[j, m, ..., None, None]).sum((1, 2)) for m in range(4)], 1
            )
            sums = (logits.softmax(1)[:, :, None] * parent_votes).sum(1).movedim(1, 3)
            parents.append((sums @ layer.activation.weight[j] + layer.activation.bias[j]).movedim(3, 1))
        return (torch.stack(parents, 1) + (capsules if residual else 0)).tanh()

    assert_agrees(shaken(nn.AttentionConv2d(*sizes, residual=residual)).eval(), oracle, [(2, 4, 2, 5, 4)], path)


@pytest.mark.parametrize("batch", [3, 13])
def test_efficient_routing(path, batch):
    def oracle(layer, capsules):
        votes = torch.einsum("nid,idej->nije", capsules, layer.weight)
        attention = torch.einsum("nije,nkje->nijk", votes, votes).sum(3) / math.sqrt(3)
        sums = ((attention.softmax(2) + layer.prior)[..., None] * votes).sum(1)
        return (1 - (-sums.norm(dim=2, keepdim=True)).exp()) * F.normalize(sums, dim=2)

    assert_agrees(shaken(nn.EfficientLinear(6, 4, 5, 3)), oracle, [(batch, 6, 4)], path)
    assert ops.exp_squash(torch.full((1, 1, 1), 1e-4)).item() == pytest.approx(-math.expm1(-1e-4), rel=1e-6)


@pytest.mark.parametrize("turns", [1, 4])
def test_p4_conv(path, turns):
    def oracle(layer, planes):
        """Turn the input back, convolve, and turn the result."""
        weight = layer.weight.unflatten(3, (3, 3)).flatten(1, 2)
        seen = [planes.rot90(-turn, (3, 4)).roll(-turn, 2).flatten(1, 2) for turn in range(4)]
        return torch.stack([F.conv2d(seen[n], weight, layer.bias, 2, 1).rot90(n, (2, 3)) for n in range(4)], 2)

    assert_agrees(shaken(nn.P4Conv2d(3, 5, 3, 2, 1, lifts=turns == 1)), oracle, [(2, 3, turns, 5, 7)], path)


def test_degree_routing(path):
    def oracle(layer, capsules):
        parents = []
        for block in layer.blocks:
            votes = torch.stack([block(child) for child in capsules.unbind(1)], 1)
            degrees = F.cosine_similarity(votes[:, :, None], votes[:, None], dim=3).sum(2)
            parents.append(squash((degrees.softmax(1)[:, :, None] * votes).sum(1), 1))
        return torch.stack(parents, 1)

    assert_agrees(shaken(nn.DegreeConv2d(3, 2, 2, 4, 3)).eval(), oracle, [(2, 3, 2, 4, 5, 4)], path)


@pytest.mark.parametrize("types", [1, 3])
def test_steered_conv(path, types):
    poses = F.normalize(torch.randn(2, types, 2, 4, 5), dim=2)
    poses[0, 0, :, 1, 1] = 0

    def oracle(layer, features):
        padded, turns = F.pad(features, (1, 1, 1, 1)), torch.complex(*poses.double().unbind(2)).expand(2, 3, 4, 5)
        sums = layer.bias[:, None, None]
        for down, across in itertools.product((-1, 0, 1), repeat=2):
            places = torch.view_as_real(complex(across, down) * turns.conj().resolve_conj()) / math.sqrt(2)
            read = F.grid_sample(layer.weight, places.transpose(0, 1).flatten(1, 2), align_corners=True)
            seen = padded[:, :, 1 + down : 5 + down, 1 + across : 6 + across]
            sums = sums + torch.einsum("bcnhw,nchw->nbhw", read.unflatten(2, (2, 4)), seen)
        return sums

    class Steered(nn.SteeredConv2d):
        def forward(self, features):
            return super().forward(features, poses)

    assert_agrees(shaken(Steered(2, 3)), oracle, [(2, 2, 4, 5)], path)


def test_group_pooling(path):
    def unit(number):
        return number / number.abs()

    def oracle(layer, angles, logits):
        results = []
        for left in (0, 2):
            poses = torch.exp(1j * angles[..., left : left + 2]).flatten(2).mT  # [batch, cells, types]
            mass = logits[..., left : left + 2].sigmoid().flatten(2).mT[..., None]
            cells = torch.tensor([-1 - 1j, 1 - 1j, -1 + 1j, 1 + 1j])[:, None]
            offsets = torch.view_as_real(cells * unit(poses.sum(1, keepdim=True)).conj()).detach().flatten(2)
            votes = poses[..., None] * torch.exp(1j * layer.angles(offsets).unflatten(2, (3, 2)))
            weights = mass * (1 + (votes * unit((mass * votes).sum((1, 2), keepdim=True)).conj()).real) / 2
            parents = unit((weights * votes).sum((1, 2), keepdim=True))
            agreement = (weights * (1 + (votes * parents.conj()).real) / 2).sum((1, 2)) / 12
            active = (layer.scale * agreement + layer.shift - 1).sigmoid()
            results.append((torch.view_as_real(parents[:, 0, 0]), active))
        return join(*(torch.stack(parts, -1).unsqueeze(-2) for parts in zip(*results, strict=True)))

    class Pool(nn.GroupPool2d):
        def forward(self, angles, logits):
            return join(*super().forward((torch.stack([angles.cos(), angles.sin()], 2), logits.sigmoid())))

    assert_agrees(shaken(Pool(3, 2)), oracle, [(2, 3, 2, 4)] * 2, path)


def test_sobel_poses_point_uphill_and_flat_ground_has_none():
    slope = cmath.rect(0.5, 2)
    image = slope.real * torch.arange(5.0) + slope.imag * torch.arange(5.0)[:, None]
    poses, activations = nn.SobelPoses()(torch.stack([image, torch.full_like(image, 0.3)])[:, None])
    assert [*poses[0, 0, :, 2, 2], activations[0, 0, 2, 2]] == pytest.approx([math.cos(2), math.sin(2), 4])
    assert not poses[1].any()
    assert not activations[1].any()


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_sovnets_capsules_turn_with_the_image(turns):
    model = capsnets.create_model("sovnet", **SMALL["sovnet"]).double().eval()
    images = torch.randn(2, 3, 19, 19).double()
    turned = images.rot90(turns, (2, 3))
    assert_near(model.features(turned), model.features(images).rot90(turns, (4, 5)).roll(turns, 3), 1e-10)
    assert_near(model(turned), model(images), 1e-10)
    assert not torch.allclose(model(images.flip(3)), model(images))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_gcaps_poses_turn_with_the_image(turns):
    model, images = capsnets.create_model("gcaps", widths=[4, 6, 6, 8]).double(), torch.randn(2, 3, 28, 28).double()
    images[:, :, :9] = 0.5  # as a digit's background
    turned = images.rot90(turns, (2, 3))
    before, after = (torch.view_as_complex(model.class_capsules(view).poses.contiguous()) for view in (images, turned))
    torch.testing.assert_close(after, before * (-1j) ** turns)
    torch.testing.assert_close(before.abs(), torch.ones(2, 10).double())
    assert_near(model(turned), model(images), 1e-10)
    assert not torch.allclose(model(images.flip(3)), model(images))
