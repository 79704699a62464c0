"""What the trainer, the predictor, the exporter and the command line ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from capsnets.data.augment import warp
from capsnets.data.images.survey import Survey
from capsnets.data.readers.reader import Reader
from capsnets.data.source import Source
from capsnets.data.splits import Split
from capsnets.models import ModelInfo, Problem
from capsnets.settings import AugmentationSettings, TrainConfig
from capsnets.tasks.report import ReportInputs, ReportSection


class ChoiceInputs(NamedTuple):
    """What the choice of a model may depend on."""

    source: Source
    """The data set, before its images are decoded. It has the split "train"."""
    sample: Survey
    """The shapes and some pixels of a few of its training images."""
    given: Mapping[str, Any]
    """The settings that the user set."""
    may_pretrain: bool
    """False if the user wants no pretrained weights, or if they cannot be downloaded."""

    @property
    def image_count(self) -> int:
        """The number of training images, before any are held out."""
        return len(self.source.splits["train"].labels)


class ModelChoice(NamedTuple):
    """A model for the user's data."""

    model: str
    reason: str
    """Completes the sentence "Chose the model, as ..."."""
    settings: Mapping[str, Any] = {}
    """They override the recipe, but not the user's. A `backbone` among the `options` is downloaded first."""


class ProbeInputs(NamedTuple):
    """What a linear probe is fitted to."""

    train: Split
    validation: Split | None
    class_weights: Tensor
    """`[classes]`, on the CPU."""
    map_images: Callable[[Callable[[Tensor], Tensor], Split], Tensor]
    """Applies a function of normalized batches to a whole split, in evaluation mode. The result is on the CPU."""


class LossContext(NamedTuple):
    """What a loss may depend on, beside the batch."""

    config: TrainConfig
    class_weights: Tensor
    """`[classes]`."""
    progress: Tensor
    """`[]`, the fraction of the run that is done."""


class ImageInfo(NamedTuple):
    """An image that a user asked about."""

    path: str | None
    """`None` if it was not given as a file."""
    shape: tuple[int, ...]
    """Its height and width before it was resized."""


class PostprocessOptions(NamedTuple):
    """How a model's outputs become results."""

    classes: tuple[str, ...]
    input_size: tuple[int, int]
    """The height and width that the model takes."""
    min_score: float | None = None
    """The user's, if any, like `nms_iou`."""
    nms_iou: float | None = None


class Task(ABC):
    """All that is particular to one kind of target.

    A subclass sets `name`, `reader`, `model_task`, `metrics` and `losses`, and defines the four abstract methods.
    """

    name: ClassVar[str]
    reader: ClassVar[Reader]
    model_task: ClassVar[str]
    """The task whose models it trains: its own name, or that of a task with the same outputs."""
    metrics: ClassVar[dict[str, str]]
    """The keys and titles of two or more fractions, of which more is better. The first two are recorded each epoch."""
    class_metrics: ClassVar[dict[str, str]] = {}
    """The keys and titles of the entries in the metrics' `per_class`, if they have that."""
    losses: ClassVar[tuple[str, ...]]
    """The values that the setting `loss` takes. The first is used where the recipe names none of them."""
    settings: ClassVar[tuple[str, ...]] = ()
    """Those of the task-specific settings that it takes."""
    default_model: ClassVar[str | None] = None
    backbone_model: ClassVar[str | None] = None
    """The default model if a backbone is given."""
    package: ClassVar[str | None] = None
    """The package that has its `recipes.yaml` and `pages/report.html`. Without one, the defaults are used."""
    letterbox: ClassVar[bool] = False
    """Whether resizing keeps an image's proportions."""
    predict_options: ClassVar[tuple[str, ...]] = ()
    """Which of "out", "min_score", "nms_iou" and "tile" its predictor takes."""
    results_need_files: ClassVar[bool] = False
    """Whether a result printed as JSON or CSV is incomplete without the pictures of `draw`."""
    output_names: ClassVar[tuple[str, ...]] = ("logits",)
    """Of an exported model."""

    # Training

    def choose_model(self, inputs: ChoiceInputs) -> ModelChoice:
        """The model for a new run in which the user names no model, backbone or weights.

        If its backbone's weights cannot be downloaded, the task is asked again without `inputs.may_pretrain`.
        """
        assert self.default_model is not None
        return ModelChoice(self.default_model, f"it is the default for {self.name}")

    def backbone_settings(self, inputs: ChoiceInputs) -> Mapping[str, Any]:
        """Settings that suit the data, for a new run in which the user names a backbone and no model."""
        return {}

    def bind_model(self, model: ModelInfo) -> ModelInfo:
        """`model` as one that is built for this task. A model of another task is refused."""
        if model.task not in (None, self.name, self.model_task):
            raise ValueError(f"{model.name} is a model for {model.task}, and not for {self.name}.")
        return replace(model, task=self.model_task)

    def output_shape(self, problem: Problem) -> tuple[int | None, ...] | None:
        """What a model must give for one image, with `None` for any size. `None` allows any shape."""
        return None

    def prepare_model(self, model: Any, train: Split) -> list[str]:
        """Adapt a new model to its training split, and say what was done."""
        return []

    def has_probe(self, model: Any) -> bool:
        """Whether `fit_probe` can start this model's head. Its pretrained backbone then keeps its norms' statistics."""
        return False

    def fit_probe(self, model: Any, inputs: ProbeInputs) -> str:
        """Fit the head to the backbone as it is, and say what was done. The result is epoch 0 of the run."""
        raise NotImplementedError

    def augment(
        self, images: Tensor, targets: Tensor, matrices: Tensor, settings: AugmentationSettings
    ) -> tuple[Tensor, Tensor]:
        """Warp images `[batch, channels, H, W]` through matrices `[batch, 2, 3]`, and their targets with them."""
        return warp(images, matrices, reflect=settings.reflect), targets

    def forward_train(self, model: Any, inputs: Tensor, targets: Tensor) -> Any:
        """A training step's forward pass, on normalized `inputs` `[batch, channels, H, W]`."""
        return model.to_logits(model(inputs))

    @abstractmethod
    def loss(self, model: Any, images: Tensor, outputs: Any, targets: Tensor, context: LossContext) -> Tensor:
        """The sum over a batch of `images`, from 0 to 255, for which `forward_train` gave `outputs`."""

    def targets_for_loss(self, targets: Tensor) -> Tensor:
        """A batch's targets as the user's own loss function is given them."""
        return targets

    # Evaluation

    @abstractmethod
    def evaluate_batch(self, model: Any, logits: Tensor, targets: Tensor, split: Split, indices: Tensor) -> Any:
        """What `compute_metrics` needs of the images at `indices` in `split`. All tensors are on the CPU."""

    def evaluate_in_tiles(
        self, split: Split, index: int, score: Callable[[list[np.ndarray]], Tensor], batch_size: int
    ) -> Any:
        """For the setting "patch_size": `evaluate_batch` of one whole image, given how to `score` a batch of tiles."""
        raise NotImplementedError

    @abstractmethod
    def compute_metrics(self, batches: list[Any], classes: tuple[str, ...]) -> dict[str, Any]:
        """From all results of `evaluate_batch`: the values of `metrics`, a mean `loss`, and the `count` of images."""

    def deciding_metric(self, config: TrainConfig) -> str:
        """The one of the first two `metrics` by which the epoch is chosen."""
        return next(iter(self.metrics))

    def is_best(self, metrics: dict[str, Any], earlier: list[dict[str, float]], config: TrainConfig) -> bool:
        """Whether an epoch with these validation `metrics` is to be kept in place of all `earlier` ones."""
        key = self.deciding_metric(config)
        return all((metrics[key] or 0.0) >= epoch[key] for epoch in earlier)

    def report(self, inputs: ReportInputs) -> ReportSection | None:
        """Its part of a run's report, if it has one."""
        return None

    # Prediction

    @abstractmethod
    def postprocess(self, logits: Tensor, images: Sequence[ImageInfo], options: PostprocessOptions) -> list[Any]:
        """A result for each image: a named tuple whose first field is the `path`."""

    def predict_in_tiles(
        self,
        image: np.ndarray,
        path: str | None,
        tile: int,
        score: Callable[[list[np.ndarray]], Tensor],
        batch_size: int,
        options: PostprocessOptions,
    ) -> Any:
        """For the option "tile": the result for `image` `[H, W, channels]`, given how to `score` a batch of tiles."""
        raise NotImplementedError

    def draw(self, result: Any, picture: Image.Image, classes: tuple[str, ...]) -> dict[str, Image.Image]:
        """For the option "out": pictures of a result, by kind. The result has a field `files` for their paths.

        The kind "overlay" is saved as JPEG, and any other as PNG.
        """
        raise NotImplementedError

    def export_outputs(self, logits: Tensor) -> tuple[Tensor, ...]:
        """What an exported model returns, in the order of `output_names`."""
        return (logits,)

    # Printing

    def to_json(self, result: Any) -> dict[str, Any]:
        """A result in the types of JSON."""
        return result._asdict()

    def to_table(self, result: Any) -> tuple[Sequence[str], list[tuple[Any, ...]]]:
        """A header and a result's rows, both without the path."""
        return result._fields[1:], [tuple(result[1:])]

    def to_text(self, result: Any) -> list[str]:
        """The cells that follow the path in a result's line."""
        return [f"{value:.3f}" if isinstance(value, float) else str(value) for value in result[1:]]
