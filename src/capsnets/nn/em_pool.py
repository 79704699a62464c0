"""The class layer of EM routing (Hinton, Sabour and Frosst, 2018)."""

import math

import torch
from torch import Tensor

from capsnets import ops
from capsnets.nn.em import EMLinear, Parents, assign_children
from capsnets.nn.layer import Layer, Macs, count_child_macs
from capsnets.nn.routed import Activated, Pose, as_activated
from capsnets.ops import Gaussians, Moments
from capsnets.ops.checks import check_capsule_map
from capsnets.ops.precision import widened


class EMPool(Layer):
    """The class layer of EM routing, in which every position votes with the same weights for the same parents.

    Paper: Matrix Capsules with EM Routing (Hinton et al., 2018), https://openreview.net/forum?id=HJWLfGWRb

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of parents.
        out_dim: The size of an output pose.
        coordinate_addition: Whether to add each child's `(row + 0.5) / H` and `(column + 0.5) / W` to its votes. They
            go to the last column of a matrix's first two rows, or to a vector's first two numbers.
        logits: Whether to return the activations before their sigmoid, which would round all confident classes to 1.
        iterations: The number of M steps. An E step lies between each two.
        pose: A "vector" pose is multiplied by an `in_dim` x `out_dim` matrix. A "matrix" pose is a square, stored row
            by row, and is multiplied by a square of the same size.
        inverse_temperature: Step `t` multiplies the activations' logits by this and by `1 - 0.95^(t + 1)`.
        normalise_cost: Whether to scale the cost as if there were 100 children per parent, so that one temperature fits
            all layers.
        min_variance: This is added to every variance.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: one pair of poses `[batch, in_capsules, in_dim, H, W]` and activations `[batch, in_capsules, H, W]`.
        - Output: poses `[batch, out_capsules, out_dim]` and activations `[batch, out_capsules]`.

    Attributes:
        router: The `EMLinear` that holds the weights.

    Example:
        >>> layer = nn.EMPool(6, 4, 2, 4)
        >>> poses, activations = layer((torch.randn(3, 6, 4, 5, 7), torch.rand(3, 6, 5, 7)))
        >>> poses.shape, activations.shape
        (torch.Size([3, 2, 4]), torch.Size([3, 2]))
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        *,
        coordinate_addition: bool = True,
        logits: bool = False,
        iterations: int = 3,
        pose: Pose = "matrix",
        inverse_temperature: float = 0.01,
        normalise_cost: bool = True,
        min_variance: float = 5e-4,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.router = EMLinear(
            in_capsules,
            in_dim,
            out_capsules,
            out_dim,
            iterations=iterations,
            pose=pose,
            inverse_temperature=inverse_temperature,
            normalise_cost=normalise_cost,
            min_variance=min_variance,
            device=device,
            dtype=dtype,
        )
        self.coordinate_addition = coordinate_addition
        self.logits = logits
        if coordinate_addition and out_dim < 2:
            raise ValueError("EMPool needs an out_dim of at least 2 to add coordinates to.")

    def forward(self, capsules: tuple[Tensor, Tensor]) -> Activated:
        _, _, parents = self._fit(capsules)
        dtype = capsules[0].dtype
        return Activated(parents.poses.to(dtype), parents.logits.to(dtype)) if self.logits else parents.capsules(dtype)

    def couplings(self, capsules: tuple[Tensor, Tensor]) -> Tensor:
        """The paper's `R` in the last M step, `[batch, H * W * in_capsules, out_capsules]`."""
        votes, earlier, _ = self._fit(capsules)
        coordinates = self._coordinates(capsules[0])
        assignments = assign_children(votes, _at_each_position(earlier, coordinates))
        return assignments.unflatten(0, (capsules[0].shape[0], len(coordinates))).flatten(1, 2).to(capsules[0].dtype)

    def dense_votes(self, capsules: tuple[Tensor, Tensor]) -> Tensor:
        """The votes with their coordinates added, `[batch, H * W * in_capsules, out_capsules, out_dim]`."""
        poses, _ = as_activated("EMPool", capsules)
        check_capsule_map("EMPool", poses, self.router.in_capsules, self.router.in_dim)
        coordinates = self._coordinates(poses)
        votes = self.router.votes(ops.Windows(poses.shape[3:], 1).unjoin(poses)).to_dense()
        by_position = votes.unflatten(0, (poses.shape[0], len(coordinates))) + coordinates.unsqueeze(1)
        return by_position.flatten(1, 2).to(poses.dtype)

    def _fit(self, capsules: tuple[Tensor, Tensor]) -> tuple[ops.Votes, Gaussians | None, Parents]:
        """The votes, with the positions in the batch, and the results of `EMLinear.fit`."""
        poses, activations = as_activated("EMPool", capsules)
        check_capsule_map("EMPool", poses, self.router.in_capsules, self.router.in_dim)
        cells = ops.Windows(poses.shape[3:], 1)
        coordinates = self._coordinates(poses)
        votes = self.router.votes(cells.unjoin(poses))
        mass = cells.unjoin(activations)

        def expect(fitted: Gaussians | None) -> Moments:
            moments = votes.moments(mass, _at_each_position(fitted, coordinates))
            counts, offsets, squares = (sums.unflatten(0, (poses.shape[0], len(coordinates))) for sums in moments)
            # Later steps subtract the coordinates from the means. The first has no means, so its sums are corrected.
            if fitted is None:
                moved = offsets + counts[..., None] * coordinates
                squares = squares + coordinates * (offsets + moved)
                offsets = moved
            return Moments(counts.sum(1), offsets.sum(1), squares.sum(1))

        return votes, *self.router.fit(expect, len(coordinates) * votes.children)

    def _coordinates(self, poses: Tensor) -> Tensor:
        """What each position adds to its votes, `[H * W, 1, out_dim]`."""
        height, width = poses.shape[3:]
        coordinates = widened(poses.new_zeros(height, width, self.router.out_dim))
        if self.coordinate_addition:
            side = self.router.weight.shape[2] if self.router.pose == "matrix" else 1
            rows, columns = (
                (torch.arange(size, dtype=coordinates.dtype, device=poses.device) + 0.5) / size
                for size in (height, width)
            )
            coordinates[..., side - 1] = rows[:, None]
            coordinates[..., 2 * side - 1] = columns
        return coordinates.flatten(0, 1).unsqueeze(1)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        positions = math.prod(input_shape[3:])
        return Macs(positions * count_child_macs(self.router, input_shape, output_shape).weights)

    def extra_repr(self) -> str:
        return f"coordinate_addition={self.coordinate_addition}, logits={self.logits}"


def _at_each_position(fitted: Gaussians | None, coordinates: Tensor) -> Gaussians | None:
    """Adding coordinates to the votes is taking them from the means."""
    if fitted is None:
        return None
    variances, log_weights = (tensor.repeat_interleave(len(coordinates), dim=0) for tensor in fitted[1:])
    return Gaussians((fitted.means[:, None] - coordinates).flatten(0, 1), variances, log_weights)
