"""A norm and the PT layer after it, run as one."""

from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.norm import CapsuleBatchNorm
from capsnets.nn.pt import PTConv2d
from capsnets.ops._compat import has_hooks


class PreActivated(nn.Module):
    """Computes `conv(norm(capsules))`, from `[batch, in_capsules, in_dim, H, W]` to `conv`'s output.

    In the usual case (a ReLU, then a bias-free layer that predicts first and per pixel) the tuned
    path never stores the activated capsules. A hook on either child makes them run apart.
    """

    def __init__(self, norm: CapsuleBatchNorm, conv: PTConv2d) -> None:
        super().__init__()
        self.norm, self.conv = norm, conv

    def forward(self, capsules: Tensor) -> Tensor:
        norm, conv = self.norm, self.conv
        if not self._fuses():
            return conv(norm(capsules))
        tensors, options = norm.start_call()
        return ops.preactivated_pt_conv2d(
            capsules,
            *tensors,
            *conv.weights[:2],
            **options,
            stride=conv.stride,
            padding=conv.padding,
            dilation=conv.dilation,
        )

    def _fuses(self) -> bool:
        norm, conv = self.norm, self.conv
        return (
            (type(norm), type(conv)) == (CapsuleBatchNorm, PTConv2d)
            and not (has_hooks(norm) or has_hooks(conv))
            and norm.activation == "relu"
            and norm.is_plain
            and conv.is_plain
        )
