"""Stacks of one to five layers of each router learn Fashion-MNIST from their default weights."""

from functools import cache, partial
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from torch.nn import Conv2d, Flatten, Linear, ReLU, Sequential

from capsnets import nn
from capsnets.data.named import SAMPLE, fetch, find_named
from capsnets.data.readers.classification.idx import read_idx_folder
from tests.nn.examples import LAYERS, layer_and_inputs

pytestmark = pytest.mark.slow
DEPTHS = range(1, 6)
FEWEST_STEPS = {"EM": 320, "dynamic, leaky matrices": 320}  # of those that start slowly


@pytest.fixture(autouse=True)
def _one_thread():
    """Such small steps gain nothing from more, and their rounding then does not depend on the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@cache
def clothes():
    train = read_idx_folder(fetch(find_named(SAMPLE)))["train"]
    images = torch.tensor(train.images).view(-1, 1, 28, 28)
    return (images / 255 - 0.286) / 0.353, torch.tensor(train.labels).long()


def trained_accuracy(model, loss, steps):
    """On images that it has not seen. Chance is 0.1."""
    (images, labels), optimizer = clothes(), torch.optim.Adam(model.parameters(), 3e-3)
    for batch in torch.randint(8000, (steps, 32)):
        optimizer.zero_grad()
        loss(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    with torch.no_grad():
        return (model.eval()(images[8000:8500]).argmax(1) == labels[8000:8500]).float().mean().item()


class Apply(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


def stem(dim=16, activated=False, **options):
    """To a 3x3 map of 8 capsules."""
    primary = nn.ActivatedPrimaryCapsules if activated else nn.PrimaryCapsules
    return Conv2d(1, 16, 5, 3), ReLU(), primary(16, 8, dim, 3, 2, **options)


def linear_layers(kind, depth, hidden=(10, 16), **options):
    widths = [(72, 16), *[hidden] * (depth - 1), (10, 16)]
    return [kind(*source, *target, **options) for source, target in pairwise(widths)]


def by_lengths(kind, depth, **options):
    return Sequential(*stem(norm="squash"), *linear_layers(kind, depth, **options), nn.Lengths()), nn.margin_loss


def by_poses(kind, depth):
    return Sequential(*stem(norm="layer"), *linear_layers(kind, depth), Linear(16, 1), Flatten()), F.cross_entropy


def by_activations(kind, depth):
    scores = Apply(lambda capsules: capsules.activations.log())
    return Sequential(*stem(activated=True), *linear_layers(kind, depth), scores), F.cross_entropy


def by_windows(kind, depth, **options):
    layers = (kind(8, 8, 8, 8, 3, padding=1, **options) for _ in range(depth))
    return Sequential(*stem(8, norm="squash"), *layers, Flatten(), Linear(576, 10)), F.cross_entropy


def by_degrees(depth):
    lift = Sequential(*stem()[:2], nn.ToCapsuleMap(), nn.P4Conv2d(16, 8, 3, 2, lifts=True))
    layers = (nn.DegreeConv2d(2, 4, 2, 4, 1) for _ in range(depth))
    split = Apply(lambda planes: planes.unflatten(1, (2, 4)))
    return Sequential(lift, split, *layers, Flatten(), Linear(288, 10)), F.cross_entropy


def by_groups(depth):
    """Each layer halves the map, so the last one leaves a single cell."""
    resize = Apply(lambda images: F.adaptive_avg_pool2d(images, 32))
    widths = [1, 4, 4, 8, 16, 32][: depth + 1]
    layers = (nn.GroupPool2d(*sizes) for sizes in pairwise(widths))
    join = Apply(lambda capsules: torch.cat([capsules.poses, capsules.activations.unsqueeze(2)], 2).flatten(1))
    readout = Linear(3 * widths[-1] * (32 >> depth) ** 2, 10)
    return Sequential(resize, nn.SobelPoses(), *layers, join, readout), F.cross_entropy


STACKS = {
    "dynamic": lambda depth: by_lengths(nn.DynamicLinear, depth),
    "dynamic, many short capsules": lambda depth: by_lengths(nn.DynamicLinear, depth, hidden=(32, 8)),
    "dynamic, leaky matrices": lambda depth: by_lengths(nn.DynamicLinear, depth, pose="matrix", leaky=True),
    "dynamic windows": lambda depth: by_windows(nn.DynamicConv2d, depth),
    "efficient": lambda depth: by_lengths(nn.EfficientLinear, depth),
    "inverted": lambda depth: by_poses(nn.InvertedLinear, depth),
    "mix": lambda depth: by_poses(nn.MixLinear, depth),
    "EM": lambda depth: by_activations(nn.EMLinear, depth),
    "self-routing": lambda depth: by_activations(nn.SelfRoutingLinear, depth),
    "attention": lambda depth: by_windows(nn.AttentionConv2d, depth),
    "squash": lambda depth: by_windows(nn.SquashConv2d, depth),
    "DeepCaps": lambda depth: by_windows(nn.DeepCapsConv2d, depth),
    "degree": by_degrees,
    "group": by_groups,
}


def by_example(name, depth):
    """A stack of any fully connected router, with the read-out that suits what the layer in its example returns."""
    layer, args, kwargs = layer_and_inputs(name)
    if not isinstance(args[0], torch.Tensor):
        return by_activations(LAYERS[name], depth)
    is_squashed = layer(100 * args[0], *args[1:], **kwargs).norm(dim=2).max() <= 1 + 1e-5
    return by_lengths(LAYERS[name], depth) if is_squashed else by_poses(LAYERS[name], depth)


def routers_without_a_stack():
    covered = {type(layer) for build in STACKS.values() for layer in build(1)[0].modules()}
    return [name for name, kind in LAYERS.items() if issubclass(kind, nn.RoutedLinear) and kind not in covered]


STACKS |= {name: partial(by_example, name) for name in routers_without_a_stack()}


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("router", STACKS)
def test_a_stack_learns_from_its_default_weights(router, depth):
    steps = max(80 * depth, FEWEST_STEPS.get(router, 0))
    assert trained_accuracy(*STACKS[router](depth), steps) > 0.5
