"""What the one loop, the predictor and the exporter ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from capsnets.data.augment import warp
from capsnets.data.splits import Split


class LossSettings(NamedTuple):
    name: str
    label_smoothing: float
    reconstruction: float
    class_weights: Tensor
    """`[classes]`."""
    progress: Tensor
    """`[]`, the fraction of the run that is done."""
    background: bool = True
    """Whether the first class of masks is one."""


class Seen(NamedTuple):
    """An image that a user asked about."""

    path: str | None
    shape: tuple[int, ...]
    """Its own height and width."""


class Reading(NamedTuple):
    """How a model's outputs become results."""

    classes: tuple[str, ...]
    size: tuple[int, int]
    """Of the model's input."""
    min_score: float


class Task(ABC):
    name: ClassVar[str]
    scores: ClassVar[dict[str, str]]
    """The titles of its metrics. The first two are recorded each epoch, and the first chooses one."""
    class_scores: ClassVar[dict[str, str]]
    """The titles of those in `per_class`."""
    losses: ClassVar[tuple[str, ...]]
    settings: ClassVar[tuple[str, ...]]
    """Those that only some tasks have."""
    output_names: ClassVar[tuple[str, ...]] = ("logits",)
    letterbox: ClassVar[bool] = False

    def move(self, images: Tensor, targets: Tensor, matrices: Tensor, in_mosaic: bool) -> tuple[Tensor, Tensor]:
        """Warp images `[batch, channels, H, W]` through matrices `[batch, 2, 3]`, and their targets with them."""
        return warp(images, matrices), targets

    def run(self, model: Any, inputs: Tensor, targets: Tensor) -> Any:
        """A training step's forward pass."""
        return model(inputs)

    def adapt(self, model: Any, train: Split) -> list[str]:
        """Fit a new model to its training data, and say what was done."""
        return []

    @abstractmethod
    def loss(self, model: Any, images: Tensor, outputs: Any, targets: Tensor, settings: LossSettings) -> Tensor:
        """Summed over the images, from 0 to 255, for which `run` gave `outputs`."""

    @abstractmethod
    def examine(self, model: Any, logits: Tensor, targets: Tensor, split: Split, places: Tensor) -> Any:
        """What `summarize` needs of one batch, from `places` in `split`. All tensors are on the CPU."""

    @abstractmethod
    def summarize(self, findings: list[Any], classes: tuple[str, ...]) -> dict[str, Any]:
        """The metrics of all batches, with their `loss`, `count` and `per_class`."""

    @abstractmethod
    def read(self, logits: Tensor, images: Sequence[Seen], reading: Reading) -> list[Any]:
        """A result for each image."""

    def exported(self, logits: Tensor) -> tuple[Tensor, ...]:
        """What an exported model returns, as `output_names` has them."""
        return (logits,)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def mean_of(values: Sequence[float | None]) -> float | None:
    """Of those that are defined."""
    defined = [value for value in values if value is not None]
    return ratio(sum(defined), len(defined))
