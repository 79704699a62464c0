"""A capsule head that can start as a linear probe of its backbone."""

import math
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.classification.heads import shared_linear
from capsnets.models.parts.timm_backbone import TimmBackbone
from capsnets.nn import PTLinear
from capsnets.ops.precision import widened

_POOLED_MAPS = 3  # the earlier ones know textures, which help most on images that are unlike ImageNet's
_POSE_SCALE = 0.1  # so that a rate that suits a new head does not undo the probe


class _PooledCapsules(nn.Module):
    """From a backbone's maps to capsules `[batch, capsules, dim]`: the last maps' channel means, `dim` at a time."""

    mean: Tensor
    gain: Tensor

    def __init__(self, channels: list[int], dim: int) -> None:
        super().__init__()
        self.channels = channels[-_POOLED_MAPS:]
        self.capsules = math.ceil(sum(self.channels) / dim)
        self.dim = dim
        self.register_buffer("mean", torch.zeros(sum(self.channels)))
        self.register_buffer("gain", torch.full((sum(self.channels),), _POSE_SCALE))

    def pool(self, maps: list[Tensor]) -> Tensor:
        return torch.cat([widened(features).mean((2, 3)) for features in maps[-_POOLED_MAPS:]], dim=1)

    def group(self, values: Tensor) -> Tensor:
        """`[..., channels]` as `[..., capsules, dim]`. Zeros fill the last capsule."""
        return F.pad(values, (0, -values.shape[-1] % self.dim)).unflatten(-1, (self.capsules, self.dim))

    def forward(self, maps: list[Tensor]) -> Tensor:
        return self.group((self.pool(maps) - self.mean) * self.gain).to(self.mean.dtype)


class PooledClassifier(Classifier):
    """A `PTLinear` from a backbone's pooled channels to class capsules of size `dim`.

    With identity predictions, and a read-out that sums each pose, it computes any linear layer on those channels.
    """

    def __init__(self, problem: Problem, backbone: TimmBackbone, dim: int) -> None:
        primary = _PooledCapsules(backbone.channels, dim)
        head = PTLinear(primary.capsules, dim, problem.num_classes, dim, bias=True)
        super().__init__(problem, nn.Sequential(backbone, primary), head, shared_linear(dim))

    @property
    def _primary(self) -> _PooledCapsules:
        return cast(_PooledCapsules, self.features.get_submodule("1"))

    def pooled_features(self, images: Tensor) -> Tensor:
        """The channel means `[batch, channels]` of normalized images `[batch, in_channels, H, W]`."""
        return self._primary.pool(self.features.get_submodule("0")(images))

    def fit_scale(self, features: Tensor) -> None:
        """Fit the head's input scale to `pooled_features` `[count, channels]`.

        Each map has one scale for all its channels, since one for each would magnify those that are rarely active.
        """
        primary = self._primary
        variances = features.var(0, correction=0).split(primary.channels)
        gain = torch.cat([variance.mean().clamp(min=1e-12).rsqrt().expand_as(variance) for variance in variances])
        primary.mean.copy_(features.mean(0))
        primary.gain.copy_(gain * _POSE_SCALE)

    def standardized(self, features: Tensor) -> Tensor:
        """`pooled_features` `[count, channels]` on the scale that `fit_scale` has fitted."""
        mean, gain = self._primary.mean.to(features.device), self._primary.gain.to(features.device)
        return (features - mean) * (gain / _POSE_SCALE)

    @torch.no_grad()
    def start_as_linear(self, weight: Tensor, bias: Tensor) -> None:
        """Give the scores `standardized(features) @ weight.T + bias`, for `[classes, channels]` and `[classes]`."""
        primary, head = self._primary, cast(PTLinear, self.head)
        head.prediction_weight.copy_(torch.eye(primary.dim))
        head.get_parameter("prediction_bias").zero_()
        head.tuning_weight.copy_(primary.group(weight / _POSE_SCALE).permute(2, 0, 1))
        head.get_parameter("tuning_bias").copy_(bias[:, None] / primary.dim)
        self.get_parameter("readout.0.weight").fill_(1)
        self.get_parameter("readout.0.bias").zero_()
