"""Group-equivariant capsules (Lenssen, Fey and Libuschewski, 2018), whose poses are rotations of the plane.

A pose is a unit vector `(x, y)` with x to the right and y down, or zero where there is none. Turning the image by
quarter turns moves and turns the poses, and only moves the activations and the features.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.nn.routed import Activated, as_activated
from capsnets.ops.checks import check_capsule_map, check_positive, check_shape
from capsnets.ops.precision import widened, without_autocast
from capsnets.ops.products import matmul

_TABLE, _MIN_LENGTH, _HIDDEN = 5, 1e-4, 32
_CELLS = ((-1, -1), (1, -1), (-1, 1), (1, 1))  # (x, y) of a 2x2 block's cells, row by row

Complex = tuple[Tensor, Tensor]
"""Real and imaginary parts, since ONNX has no complex numbers."""


class SobelPoses(nn.Module):
    """The direction and the size of the brightness gradient, as one capsule per pixel. It passes no gradient back.

    Maps `[batch, channels, H, W]` to poses `[batch, 1, 2, H, W]` and activations `[batch, 1, H, W]`. The released code
    takes grey images only; this takes the mean of the channels.
    """

    def forward(self, images: Tensor) -> Activated:
        check_shape("SobelPoses", images, batch=None, channels=None, H=None, W=None)
        grey = F.pad(widened(images.detach()).mean(1, keepdim=True), (1, 1, 1, 1), "replicate")
        across, down = grey[..., 2:] - grey[..., :-2], grey[:, :, 2:] - grey[:, :, :-2]
        x = across[:, :, :-2] + across[:, :, 2:] + 2 * across[:, :, 1:-1]
        y = down[..., :-2] + down[..., 2:] + 2 * down[..., 1:-1]
        poses, lengths = _unit((x, y))
        return Activated(torch.stack(poses, dim=2).to(images.dtype), lengths.to(images.dtype))


class SteeredConv2d(nn.Module):
    """A 3x3 convolution whose filter turns with a pose at each position, before any activation.

    `out_b(x) = bias_b + sum over offsets z and channels c of K_bc(z / pose_b(x)) f_c(x + z)`, where `K_bc` is a 5x5
    table over [-sqrt 2, sqrt 2]^2 that is read bilinearly. Maps features `[batch, in_channels, H, W]` and poses
    `[batch, out_channels or 1, 2, H, W]` to `[batch, out_channels, H, W]`. The poses get no gradient.

    Attributes:
        weight: `[out_channels, in_channels, 5, 5]`.
        bias: `[out_channels]`.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        check_positive("SteeredConv2d", in_channels=in_channels, out_channels=out_channels)
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels, _TABLE, _TABLE) / math.sqrt(3 * in_channels))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, features: Tensor, poses: Tensor) -> Tensor:
        outputs, inputs = self.weight.shape[:2]
        check_shape("SteeredConv2d", features, batch=None, channels=inputs, H=None, W=None)
        batch, _, height, width = features.shape
        shared = poses.ndim == 5 and poses.shape[1] == 1
        check_shape(
            "SteeredConv2d's poses", poses, batch=batch, capsules=1 if shared else outputs, dim=2, H=height, W=width
        )
        # The eight neighbours are two rings of four, a quarter turn apart. So are the places that they read in the
        # table: turning the table in their stead leaves one place to read for each ring.
        padded, cells = F.pad(features.movedim(1, 3), (0, 0, 1, 1, 1, 1)), features.movedim(1, 3)
        tables = torch.stack([self.weight.rot90(turn, (2, 3)) for turn in range(4)], dim=1).flatten(1, 2).flatten(2)
        x, y = poses.detach().permute(2, 0, 3, 4, 1).to(features.dtype)
        sums = F.linear(cells, self.weight[:, :, _TABLE // 2, _TABLE // 2], self.bias)
        for (across, down), place in (((1, 0), (x, -y)), ((1, 1), (x + y, x - y))):
            offsets = ((across, down), (-down, across), (-across, -down), (down, -across))
            ring = torch.cat(
                [padded[:, 1 + dy : 1 + dy + height, 1 + dx : 1 + dx + width] for dx, dy in offsets], dim=3
            )
            shares = _table_shares(*place)
            if shared:
                sums = sums + F.linear((ring.unsqueeze(4) * shares).flatten(3), tables.flatten(1))
            else:
                sums = sums + (F.linear(ring, tables.mT.flatten(0, 1)).unflatten(3, (outputs, -1)) * shares).sum(4)
        return sums.movedim(3, 1)


class GroupPool2d(nn.Module):
    """Routes each 2x2 block to parents by weighted means of rotations. Nothing is normalized over the parents.

    Maps poses `[batch, in_capsules, 2, H, W]` and activations `[batch, in_capsules, H, W]`, as one pair with even
    sides, to the same for `out_capsules` on a map of half the size.

    Attributes:
        angles: from a cell's offset in each type's mean frame, as (x, y) pairs, to `[in_capsules, out_capsules]` turns.
        scale: the paper's alpha, and `shift` its beta.
    """

    def __init__(self, in_capsules: int, out_capsules: int) -> None:
        super().__init__()
        check_positive("GroupPool2d", in_capsules=in_capsules, out_capsules=out_capsules)
        self.in_capsules, self.out_capsules = in_capsules, out_capsules
        self.angles = nn.Sequential(
            nn.Linear(2 * in_capsules, _HIDDEN, bias=False), nn.Linear(_HIDDEN, in_capsules * out_capsules, bias=False)
        )
        self.scale, self.shift = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))
        self.cells = nn.Buffer(torch.tensor(_CELLS, dtype=torch.get_default_dtype()), persistent=False)

    def forward(self, capsules: tuple[Tensor, Tensor]) -> Activated:
        poses, activations = as_activated("GroupPool2d", capsules)
        check_capsule_map("GroupPool2d", poses, self.in_capsules, 2)
        if poses.shape[3] % 2 or poses.shape[4] % 2:
            raise ValueError(f"GroupPool2d takes a map with even sides, but got {poses.shape[3]}x{poses.shape[4]}.")
        x, y, mass = (_blocks(widened(planes)) for planes in (poses[:, :, 0], poses[:, :, 1], activations))
        (mean_x, mean_y), _ = _unit((x.detach().sum(3, keepdim=True), y.detach().sum(3, keepdim=True)))
        offsets = _times((self.cells[:, :1], self.cells[:, 1:]), (mean_x, -mean_y))
        angles = widened(self.angles(torch.stack(offsets, dim=5).flatten(4).to(poses.dtype)))
        angles = angles.unflatten(4, (self.in_capsules, self.out_capsules)).flatten(3, 4)
        x, y, mass = (values.flatten(3).unsqueeze(4) for values in (x, y, mass))
        votes = _times((x, y), (angles.cos(), angles.sin()))  # [batch, H', W', children, parents]

        with without_autocast(poses):
            (first_x, first_y), _ = _unit((matmul(mass.mT, votes[0]), matmul(mass.mT, votes[1])))
        weights = mass / 2 * (first_x * votes[0]).addcmul(first_y, votes[1]).add(1)
        parents, length = _unit(((weights * votes[0]).sum(3), (weights * votes[1]).sum(3)))
        # The parent points along the weighted sum, so the weighted similarities add up to this.
        agreement, count = (weights.sum(3) + length) / 2, (mass != 0).sum(3)
        active = (self.scale * agreement / count.clamp(min=1) + self.shift - 1).sigmoid() * (count > 0)
        return Activated(
            torch.stack(parents, 4).movedim((3, 4), (1, 2)).to(poses.dtype), active.movedim(3, 1).to(poses.dtype)
        )


def _blocks(planes: Tensor) -> Tensor:
    """`[batch, capsules, H, W]` -> `[batch, H / 2, W / 2, 4, capsules]`."""
    rows, columns = planes.shape[2] // 2, planes.shape[3] // 2
    return planes.unflatten(3, (columns, 2)).unflatten(2, (rows, 2)).permute(0, 2, 4, 3, 5, 1).flatten(3, 4)


def _times(first: Complex, second: Complex) -> Complex:
    (a, b), (c, d) = first, second
    return (a * c).addcmul(b, d, value=-1), (a * d).addcmul(b, c)


def _unit(vector: Complex) -> tuple[Complex, Tensor]:
    """The direction and the length, both zero where the length is only rounding."""
    squared = vector[0].square() + vector[1].square()
    inverse = squared.clamp(min=_MIN_LENGTH**2).rsqrt() * (squared > _MIN_LENGTH**2)
    return (vector[0] * inverse, vector[1] * inverse), squared * inverse


def _table_shares(x: Tensor, y: Tensor) -> Tensor:
    """The bilinear weight of each of the table's entries, row by row: `[..., 25]`."""
    knots = torch.arange(_TABLE, device=x.device, dtype=x.dtype) - _TABLE // 2
    across, down = ((1 - (math.sqrt(2) * own.unsqueeze(-1) - knots).abs()).relu() for own in (x, y))
    return (down.unsqueeze(-1) * across.unsqueeze(-2)).flatten(-2)
