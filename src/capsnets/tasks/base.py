"""What the trainer, the predictor, the exporter and the command line ask of a task."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsnets.data.augment import warp
from capsnets.data.images.survey import Survey
from capsnets.data.readers.reader import Reader
from capsnets.data.source import Source
from capsnets.data.splits import Split
from capsnets.models import ModelInfo, Problem
from capsnets.settings import AugmentationSettings, TrainConfig
from capsnets.tasks.ensembling import Ensembling
from capsnets.tasks.intervals import Statistic, confidence_intervals, number_groups
from capsnets.tasks.report import ReportInputs, ReportSection
from capsnets.utils.text import percent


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
    embedding: np.ndarray | None = None
    """What `Task.embed` gave for it, if the user asked for that."""


class PostprocessOptions(NamedTuple):
    """How a model's outputs become results."""

    classes: tuple[str, ...]
    input_size: tuple[int, int]
    """The height and width that the model takes."""
    min_score: float | None = None
    """The user's, if any, like `nms_iou`."""
    nms_iou: float | None = None
    probability_maps: bool = False
    """Whether the user wants each pixel's probabilities."""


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
    other_metrics: ClassVar[dict[str, str]] = {}
    """The keys and titles of further metrics to show, which may be on any scale."""
    counting_metrics: ClassVar[tuple[str, ...]] = ()
    """Those of `metrics` that count right and wrong answers, so that a difference may rest on a few images."""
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
    """Which of "out", "min_score", "nms_iou", "tile", "embeddings" and "probability_maps" its predictor takes."""
    results_need_files: ClassVar[bool] = False
    """Whether a result printed as JSON or CSV is incomplete without the pictures of `draw`."""
    output_names: ClassVar[tuple[str, ...]] = ("logits",)
    """Of an exported model."""
    class_activation: ClassVar[str | None] = None
    """How logits `[batch, classes, ...]` become probabilities, "softmax" or "sigmoid". Saliency maps need it."""
    ensembling: ClassVar[type[Ensembling]] = Ensembling
    """How the models of a cross-validation are averaged, and their results pooled."""

    calibration: Mapping[str, Any] = {}
    """What `calibrate` found for the predictor that holds this task. It is empty in training, without a validation
    split, and for weights that store none."""
    brief: bool = False
    """True after each epoch, when only the first two `metrics`, the `loss` and what `is_best` reads are needed."""

    def replace(self, **changes: Any) -> Self:
        """A copy with another `calibration` or `brief`."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and (type(self), self.calibration) == (type(other), other.calibration)

    def __hash__(self) -> int:
        return hash(type(self))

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

    def calibrate(self, batches: list[Any], classes: tuple[str, ...], config: TrainConfig) -> dict[str, Any]:
        """Fit the `calibration`, in the types of JSON, to the chosen epoch's `batches` of the validation split.

        The same batches are then measured with it, so the results of `evaluate_batch` must not depend on it.
        """
        return {}

    def statistic(self, batches: list[Any], classes: tuple[str, ...]) -> Statistic | None:
        """The metrics that get an interval, as a function of the images that count.

        By default they are `metrics`, provided that `evaluate_batch` gives a tensor with a row for each image, or a
        plain tuple of such tensors.
        """
        is_tuple = type(batches[0]) is tuple
        columns = list(zip(*batches, strict=True)) if is_tuple else [tuple(batches)]
        if not all(isinstance(column[0], Tensor) and column[0].ndim for column in columns):
            return None
        joined = list(map(torch.cat, columns))
        if {len(column) for column in joined} != {self.compute_metrics(batches, classes)["count"]}:
            return None

        def compute(indices: np.ndarray) -> dict[str, float | None]:
            batch = tuple(column[torch.from_numpy(indices)] for column in joined)
            metrics = self.compute_metrics([batch if is_tuple else batch[0]], classes)
            return {key: metrics[key] for key in self.metrics}

        return Statistic(compute)

    def hits(self, batches: list[Any]) -> dict[str, np.ndarray]:
        """For each metric that is the share of the images that are right, which those are: bool `[images]`.

        A comparison of runs has an exact test for such a metric.
        """
        return {}

    def compute_intervals(
        self, batches: list[Any], classes: tuple[str, ...], groups: np.ndarray
    ) -> dict[str, list[float]]:
        """The metrics' `intervals`, given each image's group `[images]` as `Split.groups` names it."""
        statistic = self.statistic(batches, classes)
        return {} if statistic is None else confidence_intervals(statistic, groups)

    def measure(self, batches: list[Any], classes: tuple[str, ...], groups: np.ndarray) -> dict[str, Any]:
        """A split's entry in `metrics.json`: `compute_metrics`, with the number of `groups` and the `intervals`."""
        return self.compute_metrics(batches, classes) | {
            "groups": int(number_groups(groups).max()) + 1,
            "intervals": self.compute_intervals(batches, classes, groups),
        }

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

    def embed(self, model: Any, inputs: Tensor) -> Tensor:
        """For the option "embeddings": `[batch, ...]`, from normalized `inputs` `[batch, channels, H, W]`."""
        raise NotImplementedError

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

    def draw(
        self, result: Any, picture: Image.Image, classes: tuple[str, ...]
    ) -> Mapping[str, Image.Image | np.ndarray]:
        """For the option "out": pictures of a result, by kind. The result has a field `files` for their paths.

        The kind "overlay" is saved as JPEG, any other picture as PNG, and an array in NumPy's format.
        """
        raise NotImplementedError

    def export_outputs(self, logits: Tensor) -> tuple[Tensor, ...]:
        """What an exported model returns, in the order of `output_names`."""
        return (logits,)

    # Printing

    def format_metric(self, key: str, value: float | None, decimals: int = 2) -> str:
        """A metric or a bound of its interval, as it is shown. `decimals` are those of a percentage."""
        return percent(value, decimals)

    def remarks(self, metrics: dict[str, Any]) -> list[str]:
        """Sentences that a reader of these `metrics` needs, such as which threshold they were measured at."""
        return []

    def to_json(self, result: Any) -> dict[str, Any]:
        """A result in the types of JSON."""
        return result._asdict()

    def to_table(self, result: Any) -> tuple[Sequence[str], list[tuple[Any, ...]]]:
        """A header and a result's rows, both without the path."""
        return result._fields[1:], [tuple(result[1:])]

    def to_text(self, result: Any) -> list[str]:
        """The cells that follow the path in a result's line."""
        return [f"{value:.3f}" if isinstance(value, float) else str(value) for value in result[1:]]
