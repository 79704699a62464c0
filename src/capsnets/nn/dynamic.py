"""Dynamic routing (Sabour, Frosst and Hinton, 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.routed import Pose, RoutedConv2d, RoutedLinear
from capsnets.ops.checks import Size, check_positive

# The scale of the first weights. Below 2, squashing shrinks every signal to nothing over a few layers.
_GAIN = 2.5
# How much the parents' first weights differ. At 0, long children have huge gradients. At 0.3, five layers do not learn.
_SPREAD = 0.01


class DynamicLinear(RoutedLinear):
    """Routes by agreement: each child sends its vote to the parents whose outputs it agrees with.

    Each pass computes `o_j = squash(sum_i c_ij V_ij)`. The couplings `c` are a softmax, over the parents, of each
    vote's agreement with the outputs of all earlier passes.

    Paper: Dynamic Routing Between Capsules (Sabour et al., 2017), https://arxiv.org/abs/1710.09829

    Args:
        in_capsules: The number of children.
        in_dim: The size of an input pose.
        out_capsules: The number of parents.
        out_dim: The size of an output pose.
        bias: Whether to add a bias `[out_capsules, out_dim]` before the squash, as the authors' code does.
        iterations: The number of routing passes, of which the first has uniform couplings.
        pose: A "vector" pose is multiplied by an `in_dim` x `out_dim` matrix. A "matrix" pose is a square, stored row
            by row, and is multiplied by a square of the same size.
        leaky: Whether each child may keep some of its share back, through one more score of 0 in its softmax.
        detach: Whether to hold the last couplings constant in backward, as some ports do. The authors differentiate
            every pass.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim]`, or a map whose positions together hold `in_capsules`.
        - Output: `[batch, out_capsules, out_dim]`.

    Attributes:
        weight: The matrices that make the votes, as in `RoutedLinear`.

    Example:
        >>> layer = nn.DynamicLinear(6, 4, 5, 2)
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 5, 2])
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        bias: bool = False,
        *,
        iterations: int = 3,
        pose: Pose = "vector",
        leaky: bool = False,
        detach: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, pose, device=device, dtype=dtype)
        check_positive("DynamicLinear", iterations=iterations)
        self.iterations = iterations
        self.leaky = leaky
        self.detach = detach
        self.bias = nn.Parameter(torch.empty(out_capsules, out_dim, device=device, dtype=dtype)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Nearly even couplings, at a scale at which the capsules of a deep stack keep their length."""
        self.start_evenly(_GAIN * self._softmax_size, spread=_SPREAD)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, capsules: Tensor) -> Tensor:
        votes = self.votes(capsules)
        if not self.detach:
            return self._one_pass(votes, self._earlier_poses(votes)).to(capsules.dtype)
        with torch.no_grad():
            couplings = self._last_couplings(votes)
        return self._activate(votes.gather(couplings)).to(capsules.dtype)

    def couplings(self, capsules: Tensor) -> Tensor:
        """Those of the last pass, `[batch, in_capsules, out_capsules]`."""
        return self._last_couplings(self.votes(capsules)).to(capsules.dtype)

    def _last_couplings(self, votes: ops.Votes) -> Tensor:
        earlier = self._earlier_poses(votes)
        if earlier is None:
            return votes.even_couplings() * self.out_capsules / self._softmax_size
        scores = F.pad(votes.agree(earlier), (0, self._softmax_size - self.out_capsules))
        return scores.softmax(2)[..., : self.out_capsules]

    def _earlier_poses(self, votes: ops.Votes) -> Tensor | None:
        """The sum of the outputs of all passes but the last. Agreement is linear, so that is all their state."""
        earlier = None
        for _ in range(self.iterations - 1):
            poses = self._one_pass(votes, earlier)
            earlier = poses if earlier is None else earlier + poses
        return earlier

    def _one_pass(self, votes: ops.Votes, earlier: Tensor | None) -> Tensor:
        if earlier is None:
            return self._activate(votes.total() / self._softmax_size)
        return self._activate(votes.route(earlier, self.leaky))

    def _activate(self, sums: Tensor) -> Tensor:
        return ops.squash(sums if self.bias is None else sums + self.bias)

    @property
    def _softmax_size(self) -> int:
        """The number of scores in a child's softmax. A leaky layer has one that belongs to no parent."""
        return self.out_capsules + 1 if self.leaky else self.out_capsules

    def extra_repr(self) -> str:
        text = f"{super().extra_repr()}, iterations={self.iterations}"
        if self.bias is not None:
            text += ", bias=True"
        if self.leaky:
            text += ", leaky=True"
        if self.detach:
            text += ", detach=True"
        return text


class DynamicConv2d(RoutedConv2d):
    """Runs dynamic routing, as `DynamicLinear` does, on every window of a capsule map.

    Paper: Dynamic Routing Between Capsules (Sabour et al., 2017), https://arxiv.org/abs/1710.09829

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        bias: Whether to add a bias `[out_capsules, out_dim]` before the squash, as the authors' code does.
        iterations: The number of routing passes, of which the first has uniform couplings.
        pose: A "vector" pose is multiplied by an `in_dim` x `out_dim` matrix. A "matrix" pose is a square, stored row
            by row, and is multiplied by a square of the same size.
        leaky: Whether each child may keep some of its share back, through one more score of 0 in its softmax.
        detach: Whether to hold the last couplings constant in backward, as some ports do. The authors differentiate
            every pass.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim, H, W]`.
        - Output: `[batch, out_capsules, out_dim, H', W']`.

    Attributes:
        router: The `DynamicLinear` that routes each window.

    Example:
        >>> layer = nn.DynamicConv2d(6, 4, 8, 2, kernel_size=3, padding=1, bias=True)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 8, 2, 5, 7])
    """

    router_type = DynamicLinear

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
        bias: bool = False,
        iterations: int = 3,
        pose: Pose = "vector",
        leaky: bool = False,
        detach: bool = False,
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
            bias=bias,
            iterations=iterations,
            pose=pose,
            leaky=leaky,
            detach=detach,
            device=device,
            dtype=dtype,
        )
