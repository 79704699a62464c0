"""What the models of all tasks have: the problem that they were built for, and a check of their input."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from capsnets.ops.checks import check_shape
from capsnets.utils.modules import call_order, device_of, first_tensor, takes_argument

_BASE_CLASSES: "dict[str, type[Network]]" = {}


class Problem(NamedTuple):
    """What a model is built for."""

    model_name: str
    num_classes: int
    in_channels: int
    image_size: tuple[int, int]
    """Height and width."""


class Network(nn.Module):
    """A model that knows its problem, and maps images `[batch, in_channels, H, W]` to one tensor.

    The first subclass that sets a `task` is the base class of that task's models.

    Args:
        problem: what it is built for.
        min_size: the shortest side that the network takes, or `None` if its head ties it to one size.
    """

    task: ClassVar[str | None] = None
    default_classes: ClassVar[int] = 10
    """For `create_model`, like `default_side`."""
    default_side: ClassVar[int] = 32

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "task" in vars(cls) and cls.task is not None:
            _BASE_CLASSES.setdefault(cls.task, cls)

    def __init__(self, problem: Problem, min_size: int | None = 1) -> None:
        super().__init__()
        self.problem = problem
        self.min_size = min_size
        self._check_size(*problem.image_size)

    @classmethod
    def wrap(cls, problem: Problem, module: nn.Module) -> "Network":
        """Any `module` of images as a model of this class's task."""
        return WrappedNetwork(problem, module)

    def forward_for_loss(self, images: Tensor, targets: Tensor) -> Any:
        """The outputs that the user's own loss function is given."""
        return self(images)

    def to_logits(self, scores: Tensor) -> Tensor:
        """What `forward` returned, with its scores as a softmax, a sigmoid or a cross-entropy takes them."""
        return scores

    def layers_in_order(self) -> list[nn.Module]:
        """Its modules in the order of their calls, for which that of their registration stands by default.

        Muon and SOAP leave out the first and the last that have weights.
        """
        return list(self.modules())

    def output_layers(self) -> list[nn.Module]:
        """Its last layers, where there are several side by side."""
        return []

    def auxiliary_layers(self) -> list[nn.Module]:
        """Those that `forward` does not use, such as a decoder. Muon and SOAP leave them out too."""
        return []

    def forward_all(self, images: Tensor) -> tuple[Tensor, ...]:
        """What `forward` returns, and then the outputs of any auxiliary layers."""
        return (self(images),)

    def blank_images(self, count: int) -> Tensor:
        """Zeros `[count, in_channels, H, W]` on the model's device, for a trial."""
        return torch.zeros(count, self.problem.in_channels, *self.problem.image_size, device=device_of(self))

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


class WrappedNetwork(Network):
    """Any `module` of images, as a `Network`. If it returns several tensors, the first is the output."""

    def __init__(self, problem: Problem, module: nn.Module) -> None:
        super().__init__(problem)
        self.module = module
        self.training = module.training

    def forward(self, images: Tensor) -> Tensor:
        self.check_images(images)
        return first_tensor(call_module(self.module, images))

    def forward_for_loss(self, images: Tensor, targets: Tensor) -> Any:
        return call_module(self.module, images, targets)

    def layers_in_order(self) -> list[nn.Module]:
        return call_order(self, self.blank_images(2))


def call_module(module: nn.Module, images: Tensor, targets: Tensor | None = None) -> Any:
    """Call the user's module, with any `targets` if its `forward` has an argument of that name."""
    images = images.contiguous()  # ours are channels-last, on which `view` would fail
    if targets is not None and takes_argument(module, "targets"):
        return module(images, targets=targets)
    return module(images)


def base_class(task: str) -> type[Network]:
    """The base class of a task's models."""
    return _BASE_CLASSES.get(task, Network)
