"""What the models of all tasks have: the problem that they were built for, and a check of their input."""

from typing import NamedTuple

from torch import Tensor, nn

from capsnets.ops.checks import check_shape


class Problem(NamedTuple):
    """What a model is built for."""

    model_name: str
    num_classes: int
    in_channels: int
    image_size: tuple[int, int]


class Network(nn.Module):
    """A registered model, which maps images `[batch, in_channels, H, W]` to one tensor.

    Args:
        min_size: the shortest side that the network takes, or `None` if its head ties it to one size.
    """

    def __init__(self, problem: Problem, min_size: int | None = 1) -> None:
        super().__init__()
        self.problem, self.min_size = problem, min_size
        self._check_size(*problem.image_size)

    def to_logits(self, scores: Tensor) -> Tensor:
        """What `forward` returned, with its scores as a softmax, a sigmoid or a cross-entropy takes them."""
        return scores

    def output_layers(self) -> list[nn.Module]:
        """Its last layers, where there are several side by side. Muon leaves them to the other optimizer."""
        return []

    def check_images(self, images: Tensor) -> None:
        name = self.problem.model_name
        if not isinstance(images, Tensor):
            raise TypeError(f"{name} takes a torch.Tensor, but got a {type(images).__name__}.")
        check_shape(name, images, batch=None, channels=self.problem.in_channels, H=None, W=None)
        if not images.is_floating_point():
            raise ValueError(f"{name} takes normalized floating-point images, but got {images.dtype}.")
        self._check_size(*images.shape[2:])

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


class PlainNetwork(Network):
    """Any `module` of images, as a `Network`."""

    def __init__(self, problem: Problem, module: nn.Module) -> None:
        super().__init__(problem)
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        self.check_images(images)
        return self.module(images)
