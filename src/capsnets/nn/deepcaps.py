"""The layers of DeepCaps (Rajasegaran et al., 2019)."""

import math

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.scalar import ScalarConv2d
from capsnets.ops.checks import Size, check_capsule_map, check_positive
from capsnets.ops.layout import from_scalars, to_scalars
from capsnets.ops.precision import widened

_GAIN = 2.5  # below 2, squashing shrinks every signal to nothing over a few layers
_ROUTED_GAIN = 6  # the couplings are spread over all positions, of which DeepCaps has 4 to 16 here


class SquashConv2d(nn.Module):
    """An ordinary bias-free convolution over all components of all capsules, then a squash of each capsule.

    Maps `[batch, in_capsules, in_dim, H, W]` to `[batch, out_capsules, out_dim, H', W']`. The released code squashes
    over the whole map; this squashes each capsule, as the paper does.

    Attributes:
        conv: on either side, its channel `h * capsules + c` is component `h` of capsule `c`.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
    ) -> None:
        super().__init__()
        check_positive(
            "SquashConv2d", in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim
        )
        self.in_capsules, self.in_dim, self.out_dim = in_capsules, in_dim, out_dim
        self.conv = ScalarConv2d(in_dim * in_capsules, out_dim * out_capsules, kernel_size, stride, padding)
        nn.init.normal_(self.conv.weight, std=_GAIN * math.sqrt(in_dim / out_dim / self.conv.weight[0].numel()))

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("SquashConv2d", capsules, self.in_capsules, self.in_dim)
        return ops.squash(from_scalars(self.conv(to_scalars(capsules)), self.out_dim))


class DeepCapsConv2d(nn.Module):
    """Routing by "3D convolution": one bank of filters makes every child type's votes.

    Each type's couplings are a softmax over the parents and all positions together. Maps
    `[batch, in_capsules, in_dim, H, W]` to `[batch, out_capsules, out_dim, H', W']`. The released layer reshapes
    without transposing, which mixes positions with channels; this is the intended form.

    Attributes:
        conv: from a child's pose to its votes, with component `h` for parent `j` in channel `h * out_capsules + j`.
        bias: `[out_capsules, out_dim]`.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        *,
        iterations: int = 3,
    ) -> None:
        super().__init__()
        sizes = {"in_capsules": in_capsules, "in_dim": in_dim, "out_capsules": out_capsules, "out_dim": out_dim}
        check_positive("DeepCapsConv2d", **sizes, iterations=iterations)
        self.in_capsules, self.in_dim, self.out_dim, self.iterations = in_capsules, in_dim, out_dim, iterations
        self.conv = ScalarConv2d(in_dim, out_dim * out_capsules, kernel_size, stride, padding)
        fan_in = in_capsules * self.conv.weight[0].numel()
        nn.init.normal_(self.conv.weight, std=_ROUTED_GAIN * out_capsules / math.sqrt(fan_in))
        self.bias = nn.Parameter(torch.full((out_capsules, out_dim), 0.1))

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("DeepCapsConv2d", capsules, self.in_capsules, self.in_dim)
        votes = widened(from_scalars(self.conv(capsules.flatten(0, 1).unsqueeze(2)), self.out_dim))
        votes = votes.unflatten(0, capsules.shape[:2])  # [batch, children, parents, dim, H, W]
        bias, logits = self.bias[..., None, None], torch.zeros_like(votes[:, :, :, :1])
        parents = ops.squash(votes.sum(1) / math.prod(logits.shape[2:]) + bias)
        for _ in range(self.iterations - 1):
            logits = logits + (votes * parents.unsqueeze(1)).sum(3, keepdim=True)
            parents = ops.squash((logits.flatten(2).softmax(2).view(logits.shape) * votes).sum(1) + bias)
        return parents.to(capsules.dtype)
