"""The layers that stand in for convolutions and norms in a model that has been fused for inference."""

from torch import Tensor

from capsnets.nn.layer import Layer
from capsnets.ops.batch_norm.activations import activate
from capsnets.ops.pt.frozen import FrozenPT


class FusedConv2d(Layer):
    """A convolution whose weights no longer change, with the norms that have been fused into it."""

    def __init__(self, run: FrozenPT) -> None:
        super().__init__()
        self.run = run

    def forward(self, capsules: Tensor) -> Tensor:
        return self.run(capsules)


class ShortcutAndActivation(Layer):
    """What is left of a norm once its scale and shift are in the convolution before it.

    Nothing else reads that convolution's output, so this layer works in place.
    """

    def __init__(self, activation: str | None) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, inputs: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if shortcut is not None:
            inputs += shortcut
        return activate(inputs, self.activation)

    def extra_repr(self) -> str:
        return f"activation={self.activation}"
