"""Factories of layers. One topology makes a capsule network or its CNN twin, by the factory that it is given."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem


class Width(NamedTuple):
    """The size of a map at one position. A CNN's channels are capsules of size 1."""

    capsules: int
    dim: int = 1


class BlockFactory(Protocol):
    """Makes the layers of residual blocks."""

    def entry(self) -> nn.Module:
        """From images to this factory's maps."""

    def conv(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        """Bias-free; odd kernels are padded to keep the size."""

    def norm(self, width: Width, activation: str | None = "relu") -> nn.Module:
        """A batch norm whose call takes an optional shortcut, to add before the activation."""

    def preactivated(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        """A batch norm, a ReLU and a convolution."""


class LayerFactory(BlockFactory, Protocol):
    """Makes the layers of whole networks."""

    def entry(self, dim: int = 1) -> nn.Module:
        """From images or feature maps to this factory's maps, with `dim` channels to a capsule."""

    def conv(self, source: Width, target: Width, kernel_size: int, stride: int = 1, dilation: int = 1) -> nn.Module: ...

    def halve(self) -> nn.Module:
        """2x2 mean pooling."""

    def global_pool(self, width: Width) -> nn.Module:
        """To a map of one pixel."""

    def on_planes(self, operation: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Apply an image operation, such as pooling or resizing."""

    def concatenate(self, maps: Sequence[Tensor]) -> Tensor:
        """Join maps along their capsules."""

    def stack(self, maps: Sequence[Tensor]) -> Tensor:
        """Join maps of one width along their poses."""

    def stacked_width(self, width: Width, count: int) -> Width: ...

    def to_scores(self, width: Width, classes: int) -> nn.Module:
        """A 1x1 layer with a bias, to `[batch, classes, H, W]`."""

    def classifier(self, problem: Problem, features: nn.Module, width: Width, min_size: int = 1) -> Classifier:
        """Finish `features` with a mean pool and one fully connected layer."""


Block = Callable[[BlockFactory, Width, Width, int], nn.Module]
"""Builds a block from one width to another, with a stride."""


def conv_norm_act(
    factory: BlockFactory,
    source: Width,
    target: Width,
    kernel_size: int,
    stride: int = 1,
    activation: str | None = "relu",
) -> nn.Sequential:
    """A convolution, a batch norm and an activation."""
    return nn.Sequential(factory.conv(source, target, kernel_size, stride), factory.norm(target, activation))


def stages(
    block: Block, factory: BlockFactory, source: Width, widths: list[Width], blocks: int | Sequence[int]
) -> Iterator[nn.Module]:
    """A run of `blocks` (one count, or one each) for each width. Every later run starts with a stride of 2."""
    depths = blocks if isinstance(blocks, Sequence) else [blocks] * len(widths)
    for index, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        first = block(factory, source, width, 2 if index else 1)
        yield nn.Sequential(first, *(block(factory, width, width, 1) for _ in range(depth - 1)))
        source = width


def same_padding(kernel_size: int) -> int:
    return kernel_size // 2 if kernel_size % 2 else 0
