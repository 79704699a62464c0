"""From class capsules to class scores."""

from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.pt import Init, PTLinear


class Lengths(nn.Module):
    """Each pose's length: `[batch, capsules, dim, ...]` -> `[batch, capsules, ...]`."""

    def forward(self, capsules: Tensor) -> Tensor:
        return ops.lengths(capsules)


class GeneratedLogits(nn.Module):
    """The paper's read-out: a `PTLinear` to poses of size 1.

    Maps `[batch, in_capsules, in_dim]` to `[batch, num_classes]`.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        num_classes: int,
        bias: bool = False,
        *,
        tune_first: bool = False,
        init: Init = "unit",
    ) -> None:
        super().__init__()
        self.linear = PTLinear(in_capsules, in_dim, num_classes, 1, bias, tune_first=tune_first, init=init)

    def forward(self, capsules: Tensor) -> Tensor:
        return self.linear(capsules).squeeze(2)
