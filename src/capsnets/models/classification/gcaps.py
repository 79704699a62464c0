"""GCaps: a CNN whose filters turn with the poses of group-equivariant capsules."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.models.base.classifier import ClassCapsules, Classifier, Reconstruction, TrainOutput
from capsnets.models.base.network import Problem
from capsnets.models.classification.stems import Resize
from capsnets.models.parts.options import channel_widths
from capsnets.models.registry import register
from capsnets.nn import GroupPool2d, LinearDecoder, SobelPoses, SteeredConv2d
from capsnets.ops.checks import check_choice


class _State(NamedTuple):
    """What one stage hands to the next."""

    poses: Tensor
    activations: Tensor
    features: Tensor
    pooled: Tensor
    """The features before their last linear map."""


class _Stem(nn.Module):
    """Pads an image that fits evenly in the square, and resizes any other."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side
        self.resize = Resize(side)
        self.sobel = SobelPoses()

    def forward(self, images: Tensor) -> _State:
        rows, columns = (self.side - side for side in images.shape[2:])
        if min(rows, columns) >= 0 and rows % 2 == columns % 2 == 0 and max(rows, columns) <= self.side // 4:
            images = F.pad(images, (columns // 2,) * 2 + (rows // 2,) * 2, "replicate")
        else:
            images = self.resize(images)
        poses, activations = self.sobel(images)
        return _State(poses, activations, images, images)


class _Stage(nn.Module):
    """A steered convolution, and a pooling of the capsules and of the features."""

    def __init__(self, in_channels: int, channels: int, in_capsules: int, out_capsules: int, gated: bool) -> None:
        super().__init__()
        self.conv = SteeredConv2d(in_channels, channels)
        self.pool = GroupPool2d(in_capsules, out_capsules)
        self.mix = nn.Conv2d(channels, out_capsules, 1)
        self.gated = gated

    def forward(self, state: _State) -> _State:
        features = self.conv(state.features, state.poses).relu()
        pooled = F.max_pool2d(features * state.activations if self.gated else features, 2)
        poses, activations = self.pool((state.poses, state.activations))
        return _State(poses, activations, self.mix(pooled), pooled)


class GCaps(Classifier):
    """Its scores are the sum of the paper's two outputs: the last features, and the class activations."""

    def __init__(self, problem: Problem, features: nn.Module, head: nn.Module, decoder: nn.Module | None) -> None:
        super().__init__(problem, features, head, decoder=decoder)

    def forward(self, images: Tensor) -> Tensor:
        return self._scores(self._last(images))

    def class_capsules(self, images: Tensor) -> ClassCapsules:
        poses, activations, *_ = self._last(images)
        return ClassCapsules(poses, None, activations)

    def reconstruct(self, images: Tensor, labels: Tensor | None = None) -> Reconstruction:
        """The decoder sees all classes' capsules and the last pooled features, whatever the labels."""
        scores, reconstruction, _ = self.forward_train(images, labels)
        if reconstruction is None:
            raise TypeError(f"This {self.problem.model_name} was created without a decoder.")
        return Reconstruction(scores, reconstruction)

    def forward_train(self, images: Tensor, labels: Tensor | None) -> TrainOutput:
        last = self._last(images)
        code = torch.cat([last.pooled, last.activations, last.poses.flatten(1)], dim=1).unsqueeze(1)
        return TrainOutput(self._scores(last), None if self.decoder is None else self.decoder(code), last.activations)

    def _last(self, images: Tensor) -> _State:
        return _State(*(tensor.squeeze((-2, -1)) for tensor in self.head(self._features(images))))

    @staticmethod
    def _scores(last: _State) -> Tensor:
        return last.features + last.activations


class _AbsoluteDecoder(LinearDecoder):
    error = staticmethod(F.l1_loss)


@register("classification", test_options=[{"widths": [4, 6]}])
def gcaps(problem: Problem, widths: Sequence[int] = (16, 32, 32, 64), decoder: str | None = None) -> Classifier:
    """GCaps, with group-equivariant capsules. Its scores do not change when the image makes a quarter turn.

    Each of `widths` makes a stage, and the classes one more, so four need 32x32 images; others are padded or resized.
    Unlike the released code, it takes colour images, and adds its two outputs up to one score.
    """
    check_choice(problem.model_name, "decoder", decoder, (None, "own"))
    types = [count for count, _ in channel_widths(problem.model_name, "widths", widths)]
    first = _Stage(problem.in_channels, types[0], 1, types[0], gated=False)
    *middle, head = (
        _Stage(source, source, source, target, gated=True) for source, target in pairwise([*types, problem.num_classes])
    )
    code = types[-1] + 3 * problem.num_classes
    decoder_module = _AbsoluteDecoder(1, code, problem.in_channels, problem.image_size) if decoder else None
    return GCaps(problem, nn.Sequential(_Stem(2 ** (len(types) + 1)), first, *middle), head, decoder_module)
