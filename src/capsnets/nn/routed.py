"""What the layers that route by votes share."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.layer import Layer, Macs, MatrixKind
from capsnets.ops.checks import Size, as_pair, check_capsule_map, check_capsule_set, check_choice, check_positive
from capsnets.ops.precision import widened

Pose = Literal["vector", "matrix"]


class Activated(NamedTuple):
    """Capsules that say how present they are apart from their pose. Layers take a plain pair too."""

    poses: Tensor
    """`[batch, capsules, dim]` or `[batch, capsules, dim, H, W]`."""
    activations: Tensor
    """From 0 to 1, and without the `dim` axis."""


class RoutedLinear(Layer):
    """The base class of fully connected routers. It holds a matrix for each child and parent.

    A subclass defines `forward`, in which it routes the `ops.Votes` that `self.votes(capsules)` gives. If it overrides
    `reset_parameters`, its constructor calls that method last.

    Paper: Dynamic Routing Between Capsules (Sabour et al., 2017), https://arxiv.org/abs/1710.09829

    Args:
        in_capsules: The number of children.
        in_dim: The size of an input pose.
        out_capsules: The number of parents.
        out_dim: The size of an output pose.
        pose: A "vector" pose is multiplied by an `in_dim` x `out_dim` matrix. A "matrix" pose is a square, stored row
            by row, and is multiplied by a square of the same size.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim]`, or a map whose positions together hold `in_capsules`.
        - Output: `[batch, out_capsules, out_dim]`.

    Attributes:
        weight: The matrices that make the votes, `[in_capsules, in_dim, out_dim, out_capsules]`, or
            `[in_capsules, side, side, out_capsules]` for matrix poses.

    Example:
        >>> class EvenLinear(nn.RoutedLinear):
        ...     def forward(self, capsules):
        ...         return self.votes(capsules).total() / self.out_capsules
        >>> layer = EvenLinear(6, 4, 5, 2)
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 5, 2])
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        pose: Pose = "vector",
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        check_positive(name, in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim)
        check_choice(name, "pose", pose, get_args(Pose))
        self.in_capsules = in_capsules
        self.in_dim = in_dim
        self.out_capsules = out_capsules
        self.out_dim = out_dim
        self.pose = pose
        side = math.isqrt(in_dim)
        if pose == "matrix" and not side**2 == in_dim == out_dim:
            raise ValueError(
                f"{name} takes matrix poses of one square size, such as 16, but got {in_dim} and {out_dim}. "
                'Other sizes work with pose="vector".'
            )
        sizes = (side, side) if pose == "matrix" else (in_dim, out_dim)
        self.weight = nn.Parameter(torch.empty(in_capsules, *sizes, out_capsules, device=device, dtype=dtype))
        # A subclass's own method could not run yet, because the subclass has not made its parameters.
        RoutedLinear.reset_parameters(self)

    def reset_parameters(self) -> None:
        """Normal weights, with which the sum of the votes over `sqrt(out_capsules)` keeps the children's variance."""
        nn.init.normal_(self.weight, std=math.sqrt(self.out_capsules / (self.in_capsules * self.weight.shape[1])))
        super().reset_parameters()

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
        # Without this correction of the signs, QR's matrices would not be uniformly distributed.
        orthogonal = orthogonal * triangular.diagonal(dim1=1, dim2=2).sign().unsqueeze(1)
        matrices = orthogonal.mT if rows < columns else orthogonal * math.sqrt(rows / columns)
        self.weight.mul_(spread / math.sqrt(columns)).add_(matrices.unsqueeze(3)).mul_(gain / math.sqrt(children))

    def votes(self, capsules: Tensor, weight: Tensor | None = None) -> ops.Votes:
        """The votes of a set or a map, made with the layer's weight or with another of the same shape."""
        children = as_children(type(self).__name__, capsules, self.in_capsules, self.in_dim)
        return ops.Votes(children, self.weight if weight is None else weight)

    def dense_votes(self, capsules: Tensor | tuple[Tensor, Tensor], *args: Any, **kwargs: Any) -> Tensor:
        """`[batch, in_capsules, out_capsules, out_dim]`. They depend on the children's poses alone."""
        poses = capsules if isinstance(capsules, Tensor) else capsules[0]
        return self.votes(poses).to_dense().to(poses.dtype)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs(self.in_capsules * self.out_capsules * self.out_dim * self.weight.shape[1])

    def weight_matrices(self) -> dict[str, MatrixKind]:
        return {"weight": "votes"}

    def extra_repr(self) -> str:
        return f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}, pose={self.pose}"


class RoutedConv2d(Layer):
    """The base class of convolutional routers. It runs a fully connected layer on every window.

    A subclass sets `router_type` to that layer's class. `couplings` and `dense_votes` come from the router, so a
    subclass whose `forward` routes in another way overrides them too.

    Paper: Matrix Capsules with EM Routing (Hinton et al., 2018), https://openreview.net/forum?id=HJWLfGWRb

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        **options: The fully connected layer's other arguments, such as `device` and `dtype` if it takes them.

    Shape:
        - Input: `[batch, in_capsules, in_dim, H, W]`.
        - Output: `[batch, out_capsules, out_dim, H', W']`.

    Attributes:
        router: The fully connected layer. Its children are the window's taps, row by row, with `in_capsules` in each.

    Example:
        >>> class WindowedMix(nn.RoutedConv2d):
        ...     router_type = nn.MixLinear
        >>> layer = WindowedMix(6, 4, 8, 2, kernel_size=3)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 8, 2, 3, 5])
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
        self.in_capsules = in_capsules
        self.in_dim = in_dim
        self.out_capsules = out_capsules
        self.out_dim = out_dim
        self.kernel_size = as_pair(name, "kernel_size", kernel_size)
        self.stride = as_pair(name, "stride", stride)
        self.padding = as_pair(name, "padding", padding, minimum=0)
        children = math.prod(self.kernel_size) * in_capsules
        self.router = type(self).router_type(children, in_dim, out_capsules, out_dim, **options)
        self.scale_new_router()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.scale_new_router()

    def scale_new_router(self) -> None:
        """For a subclass whose windows need other first weights than its fully connected layer."""

    def forward(self, capsules: Any) -> Any:
        windows = self.windows(capsules)
        return windows.join(self.router(windows.split(capsules)))

    def windows(self, poses: Tensor) -> ops.Windows:
        check_capsule_map(type(self).__name__, poses, self.in_capsules, self.in_dim)
        return ops.Windows(poses.shape[3:], self.kernel_size, self.stride, self.padding)

    def couplings(self, capsules: Any) -> Tensor | None:
        """The router's in each window, `[batch, taps * in_capsules, out_capsules, H', W']`, if it gives any."""
        return self._ask_router("couplings", capsules)

    def dense_votes(self, capsules: Any, *args: Any, **kwargs: Any) -> Tensor | None:
        """The router's in each window, `[batch, taps * in_capsules, out_capsules, out_dim, H', W']`, if it has any."""
        return self._ask_router("dense_votes", capsules)

    def _ask_router(self, method_name: str, capsules: Tensor | tuple[Tensor, Tensor]) -> Tensor | None:
        """Call one of the router's methods on the windows of a map or of a pair, and join its results."""
        method = getattr(self.router, method_name, None)
        if method is None:
            return None
        if isinstance(capsules, Tensor):
            windows = self.windows(capsules)
            result = method(windows.split(capsules))
        else:
            poses, activations = as_activated(type(self).__name__, capsules)
            windows = self.windows(poses)
            result = method(Activated(windows.split(poses), windows.split(activations)))
        return None if result is None else windows.join(result)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs | None:
        if not isinstance(self.router, Layer):
            return None
        window_shape = torch.Size([input_shape[0], math.prod(self.kernel_size) * self.in_capsules, self.in_dim])
        per_window = self.router.count_macs(window_shape, output_shape[:3])
        return None if per_window is None else Macs(math.prod(output_shape[3:]) * per_window.weights)

    def extra_repr(self) -> str:
        sizes = f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}"
        return f"{sizes}, kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


def check_children(owner: str, capsules: Tensor, count: int, dim: int) -> None:
    """Require a set of `count` capsules, or a map with that many in all."""
    if capsules.ndim != 5 or (capsules.shape[1] * math.prod(capsules.shape[3:]), capsules.shape[2]) != (count, dim):
        if capsules.ndim == 5:
            owner = f"{owner}, given no map with {count} capsules in all,"
        check_capsule_set(owner, capsules, count, dim)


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
