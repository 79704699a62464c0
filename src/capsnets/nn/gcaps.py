"""Group-equivariant capsules (Lenssen, Fey and Libuschewski, 2018), whose poses are rotations of the plane.

A pose is a unit vector `(x, y)` with x to the right and y down, or zero where there is none. Turning the image by
quarter turns moves and turns the poses, and only moves the activations and the features.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.nn.layer import Layer, Macs, MatrixKind
from capsnets.nn.routed import Activated, as_activated
from capsnets.ops.checks import check_capsule_map, check_positive, check_shape
from capsnets.ops.precision import widened, without_autocast
from capsnets.ops.products import matmul

_TABLE_SIZE = 5
_MIN_LENGTH = 1e-4
_HIDDEN_FEATURES = 32
_CELLS = ((-1, -1), (1, -1), (-1, 1), (1, 1))  # (x, y) of a 2x2 block's cells, row by row

Complex = tuple[Tensor, Tensor]
"""Real and imaginary parts, since ONNX has no complex numbers."""


class SobelPoses(Layer):
    """Makes one capsule per pixel from the direction and the size of the brightness gradient.

    It passes no gradient back. The authors' code takes gray images only, and this layer takes the mean of the channels.

    Paper: Group Equivariant Capsule Networks (Lenssen et al., 2018), https://arxiv.org/abs/1806.05086

    Shape:
        - Input: `[batch, channels, H, W]`.
        - Output: poses `[batch, 1, 2, H, W]` and activations `[batch, 1, H, W]`.

    Example:
        >>> layer = nn.SobelPoses()
        >>> poses, activations = layer(torch.randn(3, 6, 5, 7))
        >>> poses.shape, activations.shape
        (torch.Size([3, 1, 2, 5, 7]), torch.Size([3, 1, 5, 7]))
    """

    def forward(self, images: Tensor) -> Activated:
        check_shape("SobelPoses", images, batch=None, channels=None, H=None, W=None)
        gray = F.pad(widened(images.detach()).mean(1, keepdim=True), (1, 1, 1, 1), "replicate")
        across = gray[..., 2:] - gray[..., :-2]
        down = gray[:, :, 2:] - gray[:, :, :-2]
        x = across[:, :, :-2] + across[:, :, 2:] + 2 * across[:, :, 1:-1]
        y = down[..., :-2] + down[..., 2:] + 2 * down[..., 1:-1]
        poses, lengths = _unit((x, y))
        return Activated(torch.stack(poses, dim=2).to(images.dtype), lengths.to(images.dtype))

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs()


class SteeredConv2d(Layer):
    """A 3x3 convolution whose filter turns with a pose at each position. It applies no activation.

    Output channel `b` is `bias_b + sum_z sum_c K_bc(z / pose_b(x)) f_c(x + z)`, over the offsets `z` and the input
    channels `c`. `K_bc` is a 5x5 table over `[-sqrt 2, sqrt 2]^2` that is read bilinearly. The poses get no gradient.

    Paper: Group Equivariant Capsule Networks (Lenssen et al., 2018), https://arxiv.org/abs/1806.05086

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: features `[batch, in_channels, H, W]`, and poses `[batch, out_channels or 1, 2, H, W]`.
        - Output: `[batch, out_channels, H, W]`.

    Attributes:
        weight: The tables `K`, `[out_channels, in_channels, 5, 5]`.
        bias: One value for each output channel.

    Example:
        >>> layer = nn.SteeredConv2d(6, 4)
        >>> poses = torch.nn.functional.normalize(torch.randn(3, 1, 2, 5, 7), dim=2)
        >>> layer(torch.randn(3, 6, 5, 7), poses).shape
        torch.Size([3, 4, 5, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive("SteeredConv2d", in_channels=in_channels, out_channels=out_channels)
        self.weight = nn.Parameter(
            torch.empty(out_channels, in_channels, _TABLE_SIZE, _TABLE_SIZE, device=device, dtype=dtype)
        )
        self.bias = nn.Parameter(torch.empty(out_channels, device=device, dtype=dtype))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.weight.normal_().div_(math.sqrt(3 * self.weight.shape[1]))
        nn.init.zeros_(self.bias)

    def forward(self, features: Tensor, poses: Tensor) -> Tensor:
        out_channels, in_channels = self.weight.shape[:2]
        check_shape("SteeredConv2d", features, batch=None, channels=in_channels, H=None, W=None)
        batch, _, height, width = features.shape
        shared = poses.ndim == 5 and poses.shape[1] == 1
        check_shape(
            "SteeredConv2d's poses",
            poses,
            batch=batch,
            capsules=1 if shared else out_channels,
            dim=2,
            H=height,
            W=width,
        )
        # The eight neighbours are two rings of four, a quarter turn apart. So are the positions that they read in
        # the table. With four turned copies of the table, each ring therefore needs only one position.
        padded = F.pad(features.movedim(1, 3), (0, 0, 1, 1, 1, 1))
        cells = features.movedim(1, 3)
        tables = torch.stack([self.weight.rot90(turn, (2, 3)) for turn in range(4)], dim=1).flatten(1, 2).flatten(2)
        x, y = poses.detach().permute(2, 0, 3, 4, 1).to(features.dtype)
        sums = F.linear(cells, self.weight[:, :, _TABLE_SIZE // 2, _TABLE_SIZE // 2], self.bias)
        for (across, down), position in (((1, 0), (x, -y)), ((1, 1), (x + y, x - y))):
            offsets = ((across, down), (-down, across), (-across, -down), (down, -across))
            ring = torch.cat(
                [padded[:, 1 + dy : 1 + dy + height, 1 + dx : 1 + dx + width] for dx, dy in offsets], dim=3
            )
            shares = _table_shares(*position)
            if shared:
                sums = sums + F.linear((ring.unsqueeze(4) * shares).flatten(3), tables.flatten(1))
            else:
                sums = sums + (F.linear(ring, tables.mT.flatten(0, 1)).unflatten(3, (out_channels, -1)) * shares).sum(4)
        return sums.movedim(3, 1)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs(math.prod(output_shape[1:]) * 3 * 3 * self.weight.shape[1])

    def weight_matrices(self) -> dict[str, MatrixKind]:
        return {"weight": "matrix"}

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[0]}"


class GroupPool2d(Layer):
    """Routes each 2x2 block of rotations to parents by weighted means, and so halves the map.

    Nothing is normalized over the parents.

    Paper: Group Equivariant Capsule Networks (Lenssen et al., 2018), https://arxiv.org/abs/1806.05086

    Args:
        in_capsules: The number of input capsule types.
        out_capsules: The number of output capsule types.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: one pair of poses `[batch, in_capsules, 2, H, W]` and activations `[batch, in_capsules, H, W]`, where
          `H` and `W` are even.
        - Output: poses `[batch, out_capsules, 2, H / 2, W / 2]` and activations `[batch, out_capsules, H / 2, W / 2]`.

    Attributes:
        angles: The network from a cell's offsets, as `(x, y)` in each type's mean frame, to the
            `[in_capsules, out_capsules]` angles by which its poses are turned.
        scale: The paper's alpha.
        shift: The paper's beta.

    Example:
        >>> layer = nn.GroupPool2d(6, 5)
        >>> poses, activations = layer((torch.randn(3, 6, 2, 4, 8), torch.rand(3, 6, 4, 8)))
        >>> poses.shape, activations.shape
        (torch.Size([3, 5, 2, 2, 4]), torch.Size([3, 5, 2, 4]))
    """

    def __init__(
        self,
        in_capsules: int,
        out_capsules: int,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive("GroupPool2d", in_capsules=in_capsules, out_capsules=out_capsules)
        self.in_capsules = in_capsules
        self.out_capsules = out_capsules
        self.angles = nn.Sequential(
            nn.Linear(2 * in_capsules, _HIDDEN_FEATURES, bias=False, device=device, dtype=dtype),
            nn.Linear(_HIDDEN_FEATURES, in_capsules * out_capsules, bias=False, device=device, dtype=dtype),
        )
        self.scale = nn.Parameter(torch.empty((), device=device, dtype=dtype))
        self.shift = nn.Parameter(torch.empty((), device=device, dtype=dtype))
        self.cells = nn.Buffer(torch.empty(len(_CELLS), 2, device=device, dtype=dtype), persistent=False)
        self._reset_constants()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._reset_constants()

    def forward(self, capsules: tuple[Tensor, Tensor]) -> Activated:
        poses, activations = as_activated("GroupPool2d", capsules)
        votes, mass = self._votes(poses, activations)
        similarities = _similarities(votes, mass)
        weights = mass / 2 * similarities
        parents, length = _unit(((weights * votes[0]).sum(3), (weights * votes[1]).sum(3)))
        # The parent points along the weighted sum, so the weighted similarities add up to this.
        agreement = (weights.sum(3) + length) / 2
        count = (mass != 0).sum(3)
        active = (self.scale * agreement / count.clamp(min=1) + self.shift - 1).sigmoid() * (count > 0)
        return Activated(
            torch.stack(parents, 4).movedim((3, 4), (1, 2)).to(poses.dtype), active.movedim(3, 1).to(poses.dtype)
        )

    def couplings(self, capsules: tuple[Tensor, Tensor]) -> Tensor:
        """How well each vote agrees with the mean vote, as `[batch, 4 * in_capsules, out_capsules, H / 2, W / 2]`.

        They lie from 0 to 1 and are not normalized. A parent points along the sum of its votes, each weighted by its
        coupling and by its child's activation.
        """
        poses, activations = as_activated("GroupPool2d", capsules)
        couplings = _similarities(*self._votes(poses, activations)) / 2
        return couplings.movedim((1, 2), (3, 4)).to(poses.dtype)

    def dense_votes(self, capsules: tuple[Tensor, Tensor]) -> Tensor:
        """`[batch, 4 * in_capsules, out_capsules, 2, H / 2, W / 2]`."""
        poses, activations = as_activated("GroupPool2d", capsules)
        votes, _ = self._votes(poses, activations)
        return torch.stack(votes, 5).movedim((1, 2), (4, 5)).to(poses.dtype)

    def _votes(self, poses: Tensor, activations: Tensor) -> tuple[Complex, Tensor]:
        """The votes `[batch, H', W', children, parents]`, and the children's activations with a last axis of 1."""
        check_capsule_map("GroupPool2d", poses, self.in_capsules, 2)
        if poses.shape[3] % 2 or poses.shape[4] % 2:
            raise ValueError(f"GroupPool2d takes a map with even sides, but got {poses.shape[3]}x{poses.shape[4]}.")
        x, y, mass = (_blocks(widened(planes)) for planes in (poses[:, :, 0], poses[:, :, 1], activations))
        (mean_x, mean_y), _ = _unit((x.detach().sum(3, keepdim=True), y.detach().sum(3, keepdim=True)))
        offsets = _times((self.cells[:, :1], self.cells[:, 1:]), (mean_x, -mean_y))
        angles = widened(self.angles(torch.stack(offsets, dim=5).flatten(4).to(poses.dtype)))
        angles = angles.unflatten(4, (self.in_capsules, self.out_capsules)).flatten(3, 4)
        x, y, mass = (values.flatten(3).unsqueeze(4) for values in (x, y, mass))
        return _times((x, y), (angles.cos(), angles.sin())), mass

    def _reset_constants(self) -> None:
        nn.init.ones_(self.scale)
        nn.init.ones_(self.shift)
        self.cells.copy_(self.cells.new_tensor(_CELLS))

    def extra_repr(self) -> str:
        return f"{self.in_capsules}, {self.out_capsules}"


def _similarities(votes: Complex, mass: Tensor) -> Tensor:
    """One plus the cosine between each vote and the weighted mean of the votes for its parent."""
    with without_autocast(mass):
        (mean_x, mean_y), _ = _unit((matmul(mass.mT, votes[0]), matmul(mass.mT, votes[1])))
    return (mean_x * votes[0]).addcmul(mean_y, votes[1]).add(1)


def _blocks(planes: Tensor) -> Tensor:
    """`[batch, capsules, H, W]` -> `[batch, H / 2, W / 2, 4, capsules]`."""
    rows = planes.shape[2] // 2
    columns = planes.shape[3] // 2
    return planes.unflatten(3, (columns, 2)).unflatten(2, (rows, 2)).permute(0, 2, 4, 3, 5, 1).flatten(3, 4)


def _times(first: Complex, second: Complex) -> Complex:
    (a, b) = first
    (c, d) = second
    return (a * c).addcmul(b, d, value=-1), (a * d).addcmul(b, c)


def _unit(vector: Complex) -> tuple[Complex, Tensor]:
    """The direction and the length, both zero where the length is only rounding."""
    squared = vector[0].square() + vector[1].square()
    inverse = squared.clamp(min=_MIN_LENGTH**2).rsqrt() * (squared > _MIN_LENGTH**2)
    return (vector[0] * inverse, vector[1] * inverse), squared * inverse


def _table_shares(x: Tensor, y: Tensor) -> Tensor:
    """The bilinear weight of each of the table's entries, row by row: `[..., 25]`."""
    knots = torch.arange(_TABLE_SIZE, device=x.device, dtype=x.dtype) - _TABLE_SIZE // 2
    across, down = ((1 - (math.sqrt(2) * axis.unsqueeze(-1) - knots).abs()).relu() for axis in (x, y))
    return (down.unsqueeze(-1) * across.unsqueeze(-2)).flatten(-2)
