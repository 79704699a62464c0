"""What every classifier has: features, a head, and a check of its input."""

from typing import NamedTuple

from torch import Tensor, nn

from capsnets.ops.checks import check_shape


class Problem(NamedTuple):
    """What a model is built for."""

    model_name: str
    num_classes: int
    in_channels: int
    image_size: tuple[int, int]


class ClassCapsules(NamedTuple):
    """What a capsule network makes its scores from."""

    poses: Tensor
    """`[batch, classes, dim]`."""
    couplings: Tensor | None
    """`[batch, children, classes]` where the last layer routes; PT layers do not."""


class Classifier(nn.Module):
    """Maps images `[batch, in_channels, H, W]` to scores `[batch, num_classes]`.

    Args:
        features: from images to the last feature map or capsule map.
        head: from that map to the scores or, given a `readout`, to the class capsules.
        readout: from class capsules `[batch, classes, dim]` to scores.
        min_size: the shortest side that the network takes, or `None` if its head ties it to one size.
    """

    def __init__(
        self,
        problem: Problem,
        features: nn.Module,
        head: nn.Module,
        readout: nn.Module | None = None,
        min_size: int | None = 1,
    ) -> None:
        super().__init__()
        self.problem, self.min_size = problem, min_size
        self._check_size(*problem.image_size)
        self.features, self.head, self.readout = features, head, readout

    def forward(self, images: Tensor) -> Tensor:
        encoded = self._encode(images)
        return encoded if self.readout is None else self.readout(encoded)

    def class_capsules(self, images: Tensor) -> ClassCapsules:
        """The class capsules of images `[batch, in_channels, H, W]`."""
        if self.readout is None:
            raise TypeError(f"{self.problem.model_name} is a CNN, and has no class capsules.")
        return ClassCapsules(self._encode(images), couplings=None)

    def _encode(self, images: Tensor) -> Tensor:
        name = self.problem.model_name
        if not isinstance(images, Tensor):
            raise TypeError(f"{name} takes a torch.Tensor, but got a {type(images).__name__}.")
        check_shape(name, images, batch=None, channels=self.problem.in_channels, H=None, W=None)
        if not images.is_floating_point():
            raise ValueError(f"{name} takes normalised floating-point images, but got {images.dtype}.")
        self._check_size(*images.shape[2:])
        return self.head(self.features(images))

    def _check_size(self, height: int, width: int) -> None:
        name, (built_height, built_width) = self.problem.model_name, self.problem.image_size
        if self.min_size is None and (height, width) != (built_height, built_width):
            raise ValueError(
                f"This {name} takes {built_height}x{built_width} images, but got {height}x{width}. "
                f"Resize them, or create the model with image_size=({height}, {width})."
            )
        if self.min_size is not None and min(height, width) < self.min_size:
            raise ValueError(
                f"{height}x{width} images are too small for this {name}. "
                f"{max(height, self.min_size)}x{max(width, self.min_size)} would work."
            )
