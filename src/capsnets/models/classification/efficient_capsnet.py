"""Efficient-CapsNet."""

import math

from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.classification.heads import build_decoder
from capsnets.models.classification.stems import Backbone
from capsnets.models.parts.cnn_layers import CNNLayers
from capsnets.models.registry import register
from capsnets.nn import EfficientLinear, Lengths, LinearDecoder, UpsamplingDecoder
from capsnets.ops import Windows, exp_squash
from capsnets.ops.checks import check_choice, check_positive

_EPS = 1e-3  # as in the released code
_FIRST_WINDOWS = {"mnist": (5, 1), "norb": (7, 2)}
_SIDES = {"mnist": (11, 32), "norb": (23, 48)}  # the least that the windows need, and the most that is kept


class _DepthwisePrimary(nn.Module):
    """One filter per channel over the whole map, read as capsules: `[batch, channels, *grid]` -> a set."""

    def __init__(self, capsules: int, dim: int, grid: tuple[int, int]) -> None:
        super().__init__()
        self.shape = (capsules, dim)
        self.conv = nn.Conv2d(capsules * dim, capsules * dim, grid, groups=capsules * dim)

    def forward(self, features: Tensor) -> Tensor:
        return exp_squash(self.conv(features).flatten(1).unflatten(1, self.shape))


@register("classification", test_options=[{"width": 4, "capsules": 4}, {"form": "norb"}])
def efficient_capsnet(
    problem: Problem,
    form: str = "mnist",
    width: int = 32,
    capsules: int = 16,
    dim: int = 8,
    class_dim: int = 16,
    decoder: str | None = None,
) -> Classifier:
    """Efficient-CapsNet, with self-attention routing. Its scores are the class capsules' lengths.

    `form` is "mnist" or "norb"; the paper has none for CIFAR. Unlike the released code, it infers the depthwise
    kernel from the image size, and its squash is safe in half precision.
    """
    check_choice(problem.model_name, "form", form, _FIRST_WINDOWS)
    check_positive(problem.model_name, width=width, capsules=capsules, dim=dim, class_dim=class_dim)
    layers, channels, grid = Backbone([], problem.in_channels, problem.image_size).clamp_grid(*_SIDES[form])
    layers.append(CNNLayers().entry())
    windows = (_FIRST_WINDOWS[form], (3, 1), (3, 1), (3, 2))
    for target, window in zip((width, 2 * width, 2 * width, capsules * dim), windows, strict=True):
        layers.append(nn.Conv2d(channels, target, *window))
        nn.init.zeros_(layers[-1].get_parameter("bias"))  # blank images then send no gradient through the norms
        if form == "mnist":
            layers += [nn.ReLU(inplace=True), nn.BatchNorm2d(target, _EPS)]
        else:
            layers += [nn.LeakyReLU(0.3, inplace=True), nn.GroupNorm(target, target, _EPS)]  # an instance norm
        channels, grid = target, Windows(grid, *window).grid
    features = nn.Sequential(*layers, _DepthwisePrimary(capsules, dim, grid))
    head = EfficientLinear(capsules, dim, problem.num_classes, class_dim)
    nn.init.normal_(head.weight, std=math.sqrt(2 / (capsules * dim)))
    decoder_module = build_decoder(problem, decoder, class_dim, LinearDecoder if form == "mnist" else UpsamplingDecoder)
    return Classifier(
        problem, features, head, Lengths(), min_size=None, score_kind="activations", decoder=decoder_module
    )
