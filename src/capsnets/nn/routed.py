"""What the layers that route by votes share."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.ops.checks import Size, as_pair, check_capsule_map, check_capsule_set, check_choice, check_positive
from capsnets.ops.precision import widened

Pose = Literal["vector", "matrix"]


class Activated(NamedTuple):
    """Capsules that say how present they are apart from their pose. Layers take a plain pair too."""

    poses: Tensor
    """`[batch, capsules, dim]` or `[batch, capsules, dim, H, W]`."""
    activations: Tensor
    """From 0 to 1, and without the `dim` axis."""


class RoutedLinear(nn.Module):
    """A weight for each child and parent, from which `votes` makes an `ops.Votes`. Subclasses route them.

    It takes a set `[batch, in_capsules, in_dim]`, or a map whose positions together hold `in_capsules`.

    Args:
        pose: a "vector" is multiplied by an `in_dim` x `out_dim` matrix. A "matrix" is square, row by row.

    Attributes:
        weight: `[in_capsules, in_dim, out_dim, out_capsules]`, or for matrix poses
            `[in_capsules, side, side, out_capsules]`.
    """

    def __init__(self, in_capsules: int, in_dim: int, out_capsules: int, out_dim: int, pose: Pose = "vector") -> None:
        super().__init__()
        name = type(self).__name__
        check_positive(name, in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim)
        check_choice(name, "pose", pose, get_args(Pose))
        self.in_capsules, self.in_dim, self.out_capsules, self.out_dim = in_capsules, in_dim, out_capsules, out_dim
        self.pose, side = pose, math.isqrt(in_dim)
        if pose == "matrix" and not side**2 == in_dim == out_dim:
            raise ValueError(
                f"{name} takes matrix poses of one square size, such as 16, but got {in_dim} and {out_dim}. "
                'Other sizes work with pose="vector".'
            )
        sizes = (side, side) if pose == "matrix" else (in_dim, out_dim)
        self.weight = nn.Parameter(torch.empty(in_capsules, *sizes, out_capsules))
        RoutedLinear.reset_parameters(self)

    def reset_parameters(self) -> None:
        """Normal weights, with which the sum of the votes over `sqrt(out_capsules)` keeps the children's variance."""
        nn.init.normal_(self.weight, std=math.sqrt(self.out_capsules / (self.in_capsules * self.weight.shape[1])))

    @torch.no_grad()
    def start_evenly(self, gain: float, spread: float = 0.0) -> None:
        """Give each child one random orthogonal matrix for all parents, so that routing starts out even.

        With a matrix for each parent, routing amplifies chance agreements, and a stack of three layers is chaotic.

        Args:
            gain: how many times as long as a child the sum of a parent's votes is, for unrelated children.
            spread: how far each parent's matrix lies from that one, as a share of its size.
        """
        children, rows, columns, _ = self.weight.shape
        normal = widened(nn.init.normal_(self.weight)[..., 0])
        orthogonal, triangular = torch.linalg.qr(normal.mT if rows < columns else normal)
        orthogonal = orthogonal * triangular.diagonal(dim1=1, dim2=2).sign().unsqueeze(1)  # or QR favours a direction
        matrices = orthogonal.mT if rows < columns else orthogonal * math.sqrt(rows / columns)
        self.weight.mul_(spread / math.sqrt(columns)).add_(matrices.unsqueeze(3)).mul_(gain / math.sqrt(children))

    def votes(self, capsules: Tensor, weight: Tensor | None = None) -> ops.Votes:
        """By the layer's weight, or by another of its shape."""
        children = as_children(type(self).__name__, capsules, self.in_capsules, self.in_dim)
        return ops.Votes(children, self.weight if weight is None else weight)

    def extra_repr(self) -> str:
        return f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}, pose={self.pose}"


class RoutedConv2d(nn.Module):
    """Runs a fully connected layer, of the subclass's `router_type`, on every window.

    Maps `[batch, in_capsules, in_dim, H, W]` to `[batch, out_capsules, out_dim, H', W']`.

    Args:
        options: the fully connected layer's.

    Attributes:
        router: that layer. Its children are the window's taps, row by row, with `in_capsules` in each.
    """

    router_type: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        **options: Any,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        check_positive(name, in_capsules=in_capsules)
        self.in_capsules, self.in_dim, self.out_capsules, self.out_dim = in_capsules, in_dim, out_capsules, out_dim
        self.kernel_size, self.stride = as_pair(name, "kernel_size", kernel_size), as_pair(name, "stride", stride)
        self.padding = as_pair(name, "padding", padding, minimum=0)
        children = math.prod(self.kernel_size) * in_capsules
        self.router = type(self).router_type(children, in_dim, out_capsules, out_dim, **options)
        self.scale_new_router()

    def scale_new_router(self) -> None:
        """For a subclass whose windows need other first weights than its fully connected layer."""

    def forward(self, capsules: Any) -> Any:
        windows = self.windows(capsules)
        return windows.join(self.router(windows.split(capsules)))

    def windows(self, poses: Tensor) -> ops.Windows:
        check_capsule_map(type(self).__name__, poses, self.in_capsules, self.in_dim)
        return ops.Windows(poses.shape[3:], self.kernel_size, self.stride, self.padding)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


def check_children(owner: str, capsules: Tensor, count: int, dim: int) -> None:
    """Require a set of `count` capsules, or a map with that many in all."""
    if capsules.ndim != 5 or (capsules.shape[1] * math.prod(capsules.shape[3:]), capsules.shape[2]) != (count, dim):
        check_capsule_set(
            f"{owner}, given no map with {count} capsules in all," if capsules.ndim == 5 else owner,
            capsules,
            count,
            dim,
        )


def check_several_parents(owner: str, count: int) -> None:
    """For layers whose output depends on the input through the couplings alone."""
    if count < 2:
        raise ValueError(
            f"{owner} would give one parent the same for every input. It takes at least two, or two classes."
        )


def as_children(owner: str, capsules: Tensor, count: int, dim: int) -> Tensor:
    """A set or a map as `[batch, count, dim]`, in the order of `ops.flatten_positions`."""
    check_children(owner, capsules, count, dim)
    return capsules if capsules.ndim == 3 else capsules.permute(0, 3, 4, 1, 2).flatten(1, 3)


def as_activated(owner: str, capsules: tuple[Tensor, Tensor]) -> Activated:
    if isinstance(capsules, Tensor) or len(capsules) != 2:
        raise TypeError(f"{owner} takes one pair (poses, activations), but got a {type(capsules).__name__}.")
    poses, activations = capsules
    expected = [*poses.shape[:2], *poses.shape[3:]]
    if poses.ndim in (3, 5) and list(activations.shape) != expected:
        raise ValueError(
            f"{owner} takes activations of the shape {expected} with poses of {list(poses.shape)}, "
            f"but got {list(activations.shape)}."
        )
    return Activated(poses, activations)


def as_activated_children(owner: str, capsules: tuple[Tensor, Tensor], count: int, dim: int) -> Activated:
    """`as_children` for a pair."""
    poses, activations = as_activated(owner, capsules)
    return Activated(as_children(owner, poses, count, dim), activations.movedim(1, -1).flatten(1))
