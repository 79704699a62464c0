"""Inverted dot-product attention routing (Tsai, Srivastava, Goh and Salakhutdinov, 2020)."""

from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.pose_norm import PoseNorm
from capsnets.nn.routed import Pose, RoutedConv2d, RoutedLinear
from capsnets.ops.checks import check_positive, check_shape


class InvertedLinear(RoutedLinear):
    """`o_j = LayerNorm(sum_i r_ij V_ij)`, where `r` is a softmax over the parents of `<V_ij, o_j> / sqrt(out_dim)`.

    Maps `[batch, in_capsules, in_dim]` to `[batch, out_capsules, out_dim]`.

    Args:
        iterations: passes. The first has uniform couplings, unless the call is given `parents` to start from.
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
    ) -> None:
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, pose)
        check_positive("InvertedLinear", iterations=iterations)
        self.iterations, self.norm = iterations, PoseNorm(out_dim)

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
        return self.norm(
            votes.total() / self.out_capsules if parents is None else votes.route(parents * self.out_dim**-0.5)
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, iterations={self.iterations}"


class InvertedConv2d(RoutedConv2d):
    """`InvertedLinear` on every window.

    Maps `[batch, in_capsules, in_dim, H, W]` to `[batch, out_capsules, out_dim, H', W']`.

    The windows are true ones. The authors' released layer mixes positions with pose components, so its outputs differ.
    """

    router_type = InvertedLinear

    def forward(self, capsules: Tensor, parents: Tensor | None = None) -> Tensor:
        windows, router = self.windows(capsules), self.router
        if parents is not None:
            sizes = dict(zip("HW", windows.grid, strict=True))
            check_shape(
                "InvertedConv2d's parents",
                parents,
                batch=capsules.shape[0],
                capsules=self.out_capsules,
                dim=self.out_dim,
                **sizes,
            )
            return windows.join(router(windows.split(capsules), windows.unjoin(parents)))
        # The uniform pass is an ordinary convolution, which needs no copy of the windows.
        parents = router.norm(windows.total_votes(capsules, router.weight / self.out_capsules))
        if router.iterations > 1:
            parents = windows.join(router.refine(router.votes(windows.split(capsules)), windows.unjoin(parents)))
        return parents.to(capsules.dtype)


class ConcurrentRouting(nn.Module):
    """A stack of inverted layers that are all updated at once, from the values of the round before.

    Maps the first layer's input to the last one's output. Give the layers `iterations=1`. Updates that come too late
    to reach the last layer are left out. For sequential routing, use a `torch.nn.Sequential`.

    Args:
        iterations: rounds, of which the first is a uniform pass through each layer in turn.
    """

    def __init__(self, *layers: InvertedLinear | InvertedConv2d, iterations: int = 2) -> None:
        super().__init__()
        check_positive("ConcurrentRouting", iterations=iterations, layers=len(layers))
        routers = [layer.router if isinstance(layer, InvertedConv2d) else layer for layer in layers]
        if not all(isinstance(router, InvertedLinear) and router.iterations == 1 for router in routers):
            raise ValueError("ConcurrentRouting takes InvertedLinear and InvertedConv2d layers with iterations=1.")
        self.layers, self.iterations = nn.ModuleList(layers), iterations

    def forward(self, capsules: Tensor) -> Tensor:
        return self.layers[-1](*self._last_inputs(capsules))

    def couplings(self, capsules: Tensor) -> Tensor:
        """Those of a fully connected last layer in the last round, `[batch, its in_capsules, out_capsules]`."""
        last = self.layers[-1]
        if not isinstance(last, InvertedLinear):
            raise TypeError("ConcurrentRouting gives couplings only if its last layer is an InvertedLinear.")
        return last.couplings(*self._last_inputs(capsules))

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
