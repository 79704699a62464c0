"""The layers of DeepCaps (Rajasegaran et al., 2019)."""

import math

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.layer import Layer
from capsnets.nn.scalar import ScalarConv2d
from capsnets.ops.checks import Size, check_capsule_map, check_positive
from capsnets.ops.layout import from_scalars, to_scalars
from capsnets.ops.precision import widened

# The scale of the first weights. Below 2, squashing shrinks every signal to nothing over a few layers.
_GAIN = 2.5
# A routed layer needs more, since its couplings are spread over all positions. In DeepCaps there are 4 to 16 of them.
_ROUTED_GAIN = 6


class SquashConv2d(Layer):
    """Applies an ordinary bias-free convolution to all components of all capsules, and squashes each capsule.

    The authors' code squashes over the whole map. This layer squashes each capsule, as their paper does.

    Paper: DeepCaps (Rajasegaran et al., 2019), https://arxiv.org/abs/1904.09546

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim, H, W]`.
        - Output: `[batch, out_capsules, out_dim, H', W']`.

    Attributes:
        conv: The convolution. On either side, its channel `h * capsules + c` is component `h` of capsule `c`.

    Example:
        >>> layer = nn.SquashConv2d(6, 4, 8, 2, kernel_size=3)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 8, 2, 3, 5])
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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive(
            "SquashConv2d", in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim
        )
        self.in_capsules = in_capsules
        self.in_dim = in_dim
        self.out_capsules = out_capsules
        self.out_dim = out_dim
        self.conv = ScalarConv2d(
            in_dim * in_capsules, out_dim * out_capsules, kernel_size, stride, padding, device=device, dtype=dtype
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw normal weights, at a scale at which the capsules of a deep stack keep their length."""
        fan_in = self.conv.weight[0].numel()
        nn.init.normal_(self.conv.weight, std=_GAIN * math.sqrt(self.in_dim / self.out_dim / fan_in))

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("SquashConv2d", capsules, self.in_capsules, self.in_dim)
        return ops.squash(from_scalars(self.conv(to_scalars(capsules)), self.out_dim))

    def extra_repr(self) -> str:
        return f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}"


class DeepCapsConv2d(Layer):
    """Routes by "3D convolution", in which one bank of filters makes the votes of every child type.

    Each type's couplings are a softmax over the parents and all positions together. The authors' code reshapes without
    transposing, which mixes positions with channels. This layer has the form that their paper describes.

    Paper: DeepCaps (Rajasegaran et al., 2019), https://arxiv.org/abs/1904.09546

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        iterations: The number of routing passes, of which the first has uniform couplings.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim, H, W]`.
        - Output: `[batch, out_capsules, out_dim, H', W']`.

    Attributes:
        conv: The convolution from a child's pose to its votes. Its channel `h * out_capsules + j` is component `h` of
            the vote for parent `j`.
        bias: What is added before the squash, `[out_capsules, out_dim]`.

    Example:
        >>> layer = nn.DeepCapsConv2d(6, 4, 3, 2, kernel_size=3)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 3, 2, 3, 5])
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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        sizes = {"in_capsules": in_capsules, "in_dim": in_dim, "out_capsules": out_capsules, "out_dim": out_dim}
        check_positive("DeepCapsConv2d", **sizes, iterations=iterations)
        self.in_capsules = in_capsules
        self.in_dim = in_dim
        self.out_capsules = out_capsules
        self.out_dim = out_dim
        self.iterations = iterations
        self.conv = ScalarConv2d(
            in_dim, out_dim * out_capsules, kernel_size, stride, padding, device=device, dtype=dtype
        )
        self.bias = nn.Parameter(torch.empty(out_capsules, out_dim, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw normal weights that are large enough to make up for the small couplings."""
        fan_in = self.in_capsules * self.conv.weight[0].numel()
        nn.init.normal_(self.conv.weight, std=_ROUTED_GAIN * self.out_capsules / math.sqrt(fan_in))
        nn.init.constant_(self.bias, 0.1)

    def forward(self, capsules: Tensor) -> Tensor:
        parents, _ = self._route(self._votes(capsules))
        return parents.to(capsules.dtype)

    def couplings(self, capsules: Tensor) -> Tensor:
        """Those of the last pass, `[batch, in_capsules, out_capsules, H', W']`.

        Each child type's couplings sum to one over the parents and all positions together.
        """
        _, logits = self._route(self._votes(capsules))
        return _softmax_over_map(logits).squeeze(3).to(capsules.dtype)

    def dense_votes(self, capsules: Tensor) -> Tensor:
        """`[batch, in_capsules, out_capsules, out_dim, H', W']`."""
        return self._votes(capsules).to(capsules.dtype)

    def _votes(self, capsules: Tensor) -> Tensor:
        check_capsule_map("DeepCapsConv2d", capsules, self.in_capsules, self.in_dim)
        votes = widened(from_scalars(self.conv(capsules.flatten(0, 1).unsqueeze(2)), self.out_dim))
        return votes.unflatten(0, capsules.shape[:2])

    def _route(self, votes: Tensor) -> tuple[Tensor, Tensor]:
        """The parents, and the logits of their couplings as `[batch, children, parents, 1, H', W']`."""
        bias = self.bias[..., None, None]
        logits = torch.zeros_like(votes[:, :, :, :1])
        parents = ops.squash(votes.sum(1) / math.prod(logits.shape[2:]) + bias)
        for _ in range(self.iterations - 1):
            logits = logits + (votes * parents.unsqueeze(1)).sum(3, keepdim=True)
            parents = ops.squash((_softmax_over_map(logits) * votes).sum(1) + bias)
        return parents, logits

    def extra_repr(self) -> str:
        return f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}, iterations={self.iterations}"


def _softmax_over_map(logits: Tensor) -> Tensor:
    """A softmax over the parents and the positions together."""
    return logits.flatten(2).softmax(2).view(logits.shape)
