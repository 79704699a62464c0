"""From class capsules to class scores."""

import torch
from torch import Tensor

from capsnets import ops
from capsnets.nn.layer import Layer, Macs
from capsnets.nn.pt import Init, PTLinear


class Lengths(Layer):
    """Gives the length of each pose, which says how likely it is that its capsule is present.

    Paper: Dynamic Routing Between Capsules (Sabour et al., 2017), https://arxiv.org/abs/1710.09829

    Shape:
        - Input: a set `[batch, capsules, dim]` or a map `[batch, capsules, dim, H, W]`.
        - Output: the input's shape without the `dim` axis.

    Example:
        >>> layer = nn.Lengths()
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 6])
    """

    def forward(self, capsules: Tensor) -> Tensor:
        return ops.lengths(capsules)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs()


class GeneratedLogits(Layer):
    """Reads class scores from capsules, through a `PTLinear` whose output poses have a size of 1.

    Paper: PT-CapsNet (Pan and Velipasalar, 2021),
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        in_capsules: The number of input capsules.
        in_dim: The size of an input pose.
        num_classes: The number of scores.
        bias: Whether both stages add a bias.
        tune_first: Whether to mix the types at the input's pose size, and then predict once for each output type.
        init: How the first weights are drawn. "unit" keeps the signal's variance, and "identity" starts the
            layer near a copy of its input. "paper" is uniform within `1 / sqrt(fan_in)`, and "fan_in" and
            "fan_out" are He's normal.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim]`.
        - Output: `[batch, num_classes]`.

    Example:
        >>> layer = nn.GeneratedLogits(6, 4, num_classes=2)
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 2])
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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.linear = PTLinear(
            in_capsules, in_dim, num_classes, 1, bias, tune_first=tune_first, init=init, device=device, dtype=dtype
        )

    def forward(self, capsules: Tensor) -> Tensor:
        return self.linear(capsules).squeeze(2)
