"""Inverted dot-product attention routing (Tsai, Srivastava, Goh and Salakhutdinov, 2020)."""

from typing import Any

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.layer import Layer
from capsnets.nn.pose_norm import PoseNorm
from capsnets.nn.routed import Pose, RoutedConv2d, RoutedLinear
from capsnets.ops.checks import Size, check_positive, check_shape


class InvertedLinear(RoutedLinear):
    """Routes by inverted attention, in which the parents compete for each child.

    Each pass computes `o_j = LayerNorm(sum_i r_ij V_ij)`. The couplings `r` are a softmax, over the parents, of
    `<V_ij, o_j> / sqrt(out_dim)`.

    Paper: Capsules with Inverted Dot-Product Attention Routing (Tsai et al., 2020), https://arxiv.org/abs/2002.04764

    Args:
        in_capsules: The number of children.
        in_dim: The size of an input pose.
        out_capsules: The number of parents.
        out_dim: The size of an output pose.
        iterations: The number of routing passes. The first has uniform couplings, unless the call is given `parents` to
            start from.
        pose: A "vector" pose is multiplied by an `in_dim` x `out_dim` matrix. A "matrix" pose is a square, stored row
            by row, and is multiplied by a square of the same size.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim]`, or a map whose positions together hold `in_capsules`. The optional
          second argument, `parents`, has the output's shape.
        - Output: `[batch, out_capsules, out_dim]`.

    Attributes:
        weight: The matrices that make the votes, as in `RoutedLinear`.
        norm: The `PoseNorm` of the parents.

    Example:
        >>> layer = nn.InvertedLinear(6, 4, 5, 4)
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 5, 4])
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        *,
        iterations: int = 2,
        pose: Pose = "matrix",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, pose, device=device, dtype=dtype)
        check_positive("InvertedLinear", iterations=iterations)
        self.iterations = iterations
        self.norm = PoseNorm(out_dim, device=device, dtype=dtype)

    def forward(self, capsules: Tensor, parents: Tensor | None = None) -> Tensor:
        votes = self.votes(capsules)
        return self._one_pass(votes, self.refine(votes, parents)).to(capsules.dtype)

    def couplings(self, capsules: Tensor, parents: Tensor | None = None) -> Tensor:
        """Those of the last pass, `[batch, in_capsules, out_capsules]`."""
        votes = self.votes(capsules)
        parents = self.refine(votes, parents)
        if parents is None:
            return votes.even_couplings().to(capsules.dtype)
        return votes.agree(parents * self.out_dim**-0.5).softmax(2).to(capsules.dtype)

    def refine(self, votes: ops.Votes, parents: Tensor | None) -> Tensor | None:
        """Take all passes but one."""
        for _ in range(self.iterations - 1):
            parents = self._one_pass(votes, parents)
        return parents

    def _one_pass(self, votes: ops.Votes, parents: Tensor | None) -> Tensor:
        if parents is None:
            return self.norm(votes.total() / self.out_capsules)
        return self.norm(votes.route(parents * self.out_dim**-0.5))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, iterations={self.iterations}"


class InvertedConv2d(RoutedConv2d):
    """Runs inverted attention routing, as `InvertedLinear` does, on every window of a capsule map.

    The authors' code mixes positions with pose components. This layer has true windows, so its outputs differ from
    theirs.

    Paper: Capsules with Inverted Dot-Product Attention Routing (Tsai et al., 2020), https://arxiv.org/abs/2002.04764

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        iterations: The number of routing passes. The first has uniform couplings, unless the call is given `parents` to
            start from.
        pose: A "vector" pose is multiplied by an `in_dim` x `out_dim` matrix. A "matrix" pose is a square, stored row
            by row, and is multiplied by a square of the same size.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim, H, W]`. The optional second argument, `parents`, has the output's shape.
        - Output: `[batch, out_capsules, out_dim, H', W']`.

    Attributes:
        router: The `InvertedLinear` that routes each window.

    Example:
        >>> layer = nn.InvertedConv2d(6, 4, 8, 4, kernel_size=3, padding=1)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 8, 4, 5, 7])
    """

    router_type = InvertedLinear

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
        iterations: int = 2,
        pose: Pose = "matrix",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            in_capsules,
            in_dim,
            out_capsules,
            out_dim,
            kernel_size,
            stride,
            padding,
            iterations=iterations,
            pose=pose,
            device=device,
            dtype=dtype,
        )

    def forward(self, capsules: Tensor, parents: Tensor | None = None) -> Tensor:
        windows = self.windows(capsules)
        router = self.router
        if parents is not None:
            return windows.join(router(windows.split(capsules), self._split_parents(windows, capsules, parents)))
        # The uniform pass is an ordinary convolution, which needs no copy of the windows.
        parents = router.norm(windows.total_votes(capsules, router.weight / self.out_capsules))
        if router.iterations > 1:
            parents = windows.join(router.refine(router.votes(windows.split(capsules)), windows.unjoin(parents)))
        return parents.to(capsules.dtype)

    def couplings(self, capsules: Tensor, parents: Tensor | None = None) -> Tensor:
        """Those of the last pass, `[batch, taps * in_capsules, out_capsules, H', W']`."""
        windows = self.windows(capsules)
        if parents is not None:
            parents = self._split_parents(windows, capsules, parents)
        return windows.join(self.router.couplings(windows.split(capsules), parents))

    def _split_parents(self, windows: ops.Windows, capsules: Tensor, parents: Tensor) -> Tensor:
        """Check the parents that a call was given, and make each position a sample."""
        height, width = windows.grid
        check_shape(
            "InvertedConv2d's parents",
            parents,
            batch=capsules.shape[0],
            capsules=self.out_capsules,
            dim=self.out_dim,
            H=height,
            W=width,
        )
        return windows.unjoin(parents)


class ConcurrentRouting(Layer):
    """Updates a stack of inverted layers all at once, each from the values of the round before.

    Updates that come too late to reach the last layer are left out. For sequential routing, use a
    `torch.nn.Sequential`.

    Paper: Capsules with Inverted Dot-Product Attention Routing (Tsai et al., 2020), https://arxiv.org/abs/2002.04764

    Args:
        *layers: The `InvertedLinear` and `InvertedConv2d` layers in order, each with `iterations=1`.
        iterations: The number of rounds, of which the first is a uniform pass through each layer in turn.

    Shape:
        - Input: that of the first layer.
        - Output: that of the last layer.

    Example:
        >>> first = nn.InvertedConv2d(6, 4, 3, 4, kernel_size=3, iterations=1)
        >>> last = nn.InvertedConv2d(3, 4, 5, 4, kernel_size=2, iterations=1)
        >>> layer = nn.ConcurrentRouting(first, last)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 5, 4, 2, 4])
    """

    def __init__(self, *layers: InvertedLinear | InvertedConv2d, iterations: int = 2) -> None:
        super().__init__()
        check_positive("ConcurrentRouting", iterations=iterations, layers=len(layers))
        routers = [layer.router if isinstance(layer, InvertedConv2d) else layer for layer in layers]
        if not all(isinstance(router, InvertedLinear) and router.iterations == 1 for router in routers):
            raise ValueError("ConcurrentRouting takes InvertedLinear and InvertedConv2d layers with iterations=1.")
        self.layers = nn.ModuleList(layers)
        self.iterations = iterations

    def forward(self, capsules: Tensor) -> Tensor:
        return self.layers[-1](*self._last_inputs(capsules))

    def couplings(self, capsules: Tensor) -> Tensor:
        """Those of the last layer in the last round, in the shape in which the last layer gives them."""
        last: Any = self.layers[-1]
        return last.couplings(*self._last_inputs(capsules))

    def dense_votes(self, capsules: Tensor) -> Tensor:
        """Those of the last layer in the last round, in the shape in which the last layer gives them."""
        last: Any = self.layers[-1]
        return last.dense_votes(*self._last_inputs(capsules))

    def _last_inputs(self, capsules: Tensor) -> list[Tensor]:
        """The last layer's children and, if there was a round before the last, its parents from that."""
        values = [capsules]
        for layer in self.layers[:-1]:
            values.append(layer(values[-1]))
        if self.iterations == 1:
            return values[-1:]
        values.append(self.layers[-1](values[-1]))
        for rounds_left in range(self.iterations - 2, 0, -1):
            first = max(0, len(self.layers) - 1 - rounds_left)
            values[first + 1 :] = [self.layers[n](values[n], values[n + 1]) for n in range(first, len(self.layers))]
        return values[-2:]

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}"
