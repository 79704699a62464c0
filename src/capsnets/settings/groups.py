"""Every setting of a run, in its group. The first line of a group's docstring is its title in `--help`."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from jsonargparse.typing import ClosedUnitInterval, NonNegativeFloat, PositiveInt

from capsnets.settings.declaration import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Rule,
    WholeNumber,
    list_rule,
    number_rule,
    rule_of,
    setting,
)
from capsnets.settings.duration import is_duration


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _is_window(value: Any) -> bool:
    are_numbers = _is_pair(value) and all(type(level) in (int, float) for level in value)
    return are_numbers and -math.inf < value[0] < value[1] < math.inf


def _is_ignore_label(value: Any) -> bool:
    return value == -1 or rule_of(WholeNumber).accepts(value)


def _is_image_size(value: Any) -> bool:
    return all(map(rule_of(Count).accepts, value if _is_pair(value) else [value]))


def _are_class_weights(value: Any) -> bool:
    return value == "balanced" or (isinstance(value, dict) and all(map(rule_of(Positive).accepts, value.values())))


AtLeastTwo = Annotated[int, number_rule("a whole number of at least 2, for the batch norms", PositiveInt, at_least=2)]
ClassWeights = Annotated[
    Literal["balanced"] | dict[Any, float],
    Rule("balanced, or a mapping from classes to numbers above 0", _are_class_weights),
]
Duration = Annotated[str | float, Rule("a time such as 90s, 10m or 1h30m, or a number of seconds", is_duration)]
Folds = Annotated[int, number_rule("a whole number of at least 2", PositiveInt, at_least=2)]
HoldoutFraction = Annotated[float, number_rule("at least 0 and below 0.5", NonNegativeFloat, below=0.5)]
IgnoreLabel = Annotated[int, Rule("a whole number, or -1 for none", _is_ignore_label)]
ImageSize = Annotated[int | tuple[int, int], Rule("a side of at least 1, or [height, width]", _is_image_size)]
Milestones = Annotated[list[float], list_rule("a list of fractions of the run, such as [0.5, 0.75]", Fraction)]
Options = Annotated[dict[str, Any], Rule("a mapping, such as {depth: 20}", lambda value: isinstance(value, dict))]
PatchSize = Annotated[int, number_rule("a whole number of at least 16", PositiveInt, at_least=16)]
Pretrained = Annotated[bool | str, Rule("true, false or a file", lambda value: isinstance(value, bool | str))]
Strength = Annotated[float, number_rule("from 0 to 1", ClosedUnitInterval)]
LevelWindow = Annotated[list[float], Rule("two numbers, the lower one first", _is_window)]


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Model."""

    model: str = setting(
        "pt_small",
        "A name from `capsnets models`, or your own builder as package.module:builder. By default the data chooses.",
        hide_default=True,
    )
    task: str | None = setting(None, "Such as segmentation. By default the model's, or else what the data suggests.")
    options: Options = setting({}, "The model's options, such as {depth: 20}.", hide_default=True)
    recipe: str = setting("default", 'Gives the settings that you leave unset: "default" is short, "paper" is long.')
    weights: str | None = setting(None, "A run or a weights file to fine-tune. It gives the model and its options.")
    backbone: str | None = setting(None, "Such as timm's resnet18.a1_in1k. Without a model, it gets a capsule_head.")
    pretrained: Pretrained = setting(True, "Whether a timm backbone starts from trained weights, or their file.")


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """Data."""

    data: str = setting(
        "fashion-mnist-sample",
        "A folder of images per class, a table of labels, a data set's name, or .npz, IDX, parquet or CIFAR files; "
        "or a folder of images with masks or boxes.",
        may_change_on_resume=True,  # it is recognized by its content
    )
    images: str | None = setting(None, "With masks, in place of data: any folder of images.")
    masks: str | None = setting(
        None,
        "Any folder of those images' masks, which share a name or a number with them.",
        task_specific=True,
        may_change_on_resume=True,
    )
    label_column: str | None = setting(
        None, "The table's column with the labels, where that is not obvious.", task_specific=True
    )
    group_column: str | None = setting(
        None,
        "Rows that agree in this column stay in one split. By default any that names a patient, subject, lesion, "
        'case or video; "none" for no groups.',
    )
    skip_bad: bool = setting(False, "Go on without unreadable or unpaired files, and list them.")
    window: LevelWindow | None = setting(
        None, "The values that are black and white. By default from percentiles.", value_names=("LOW", "HIGH")
    )
    background: bool | None = setting(
        None, "Whether the masks' first class is a background, which Dice leaves out.", task_specific=True
    )
    ignore_label: IgnoreLabel | None = setting(
        None, "The value in masks that does not count, or -1. By default 255, if clear.", task_specific=True
    )
    image_size: ImageSize | None = setting(None, "Resize the images to one side length, or to [height, width].")
    max_side: Count = setting(
        64, "Without image_size, images get their median size, scaled down to this side.", hide_default=True
    )
    patch_size: PatchSize | None = setting(
        None, "Do not resize: train a segmenter on patches of this side, and predict in tiles.", task_specific=True
    )
    max_images: AtLeastTwo | None = setting(None, "Train on a fixed draw of at most this many of the training images.")
    holdout: HoldoutFraction = setting(
        0.1, "The fraction of the training images that makes a missing split. 0 keeps the last epoch."
    )
    folds: Folds | None = setting(
        None, "Cross-validate in this many stratified folds, which keep groups whole. A test split stays out of them."
    )
    fold: Count | None = setting(None, "With folds, train only this one, counted from 1, as an ordinary run.")


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    """Optimizer and schedule."""

    epochs: Count = setting(10, "Passes over the training split.", hide_default=True)
    time_limit: Duration | None = setting(
        None, "Such as 10m. The schedule is fitted to this time; with epochs, it is only ever shortened."
    )
    batch_size: AtLeastTwo = setting(64, "Images per step, over all devices.", hide_default=True)
    optimizer: Literal["sgd", "adam", "rmsprop", "muon", "muon_adam", "soap"] = setting(
        "adam",
        "Nesterov SGD, Adam or RMSprop; or Muon or SOAP on the hidden weights, with SGD or Adam on the rest.",
        hide_default=True,
    )
    learning_rate: Positive = setting(0.002, "The peak rate of all but Muon.", hide_default=True)
    weight_decay: NonNegative = setting(
        0.0, "Added to the gradient. SOAP's is decoupled, and acts only on its own weights.", hide_default=True
    )
    momentum: Fraction = setting(
        0.9, "For every optimizer; it is Adam's first beta, and RMSprop's decay.", hide_default=True
    )
    muon_learning_rate: Positive = setting(0.01, "Muon's peak rate.", hide_default=True)
    muon_weight_decay: NonNegative = setting(0.3, "Muon's decoupled weight decay.", hide_default=True)
    precondition_first: bool = setting(False, "Give the first layer's weights to Muon or SOAP too.", hide_default=True)
    backbone_rate: NonNegative = setting(
        0.1, "What the rate of a pretrained backbone is multiplied by; 0 freezes it.", hide_default=True
    )
    schedule: Literal["cycle", "steps", "exponential", "polynomial", "cosine"] = setting(
        "cycle", "One linear cycle, drops at the milestones, or a decay of that shape.", hide_default=True
    )
    warmup: Fraction = setting(0.05, "The fraction of the run for which a cycle or a cosine rises.", hide_default=True)
    milestones: Milestones = setting(
        [0.5, 0.75], "The fractions of the run at which the rate drops.", hide_default=True
    )
    decay: Positive = setting(
        0.1, "What each drop, or a whole exponential or cosine, multiplies the rate by.", hide_default=True
    )
    average: Fraction = setting(
        0.0, "The decay of a moving average of the weights, which is then kept; 0 for none.", hide_default=True
    )


@dataclass(frozen=True, kw_only=True)
class LossSettings:
    """Loss."""

    loss: str = setting(
        "cross_entropy",
        "One of the task's, such as cross_entropy, margin or dice; or your own as package.module:function.",
        hide_default=True,
    )
    label_smoothing: Fraction = setting(
        0.0,
        "The share of each target that a cross-entropy spreads over all classes.",
        hide_default=True,
        task_specific=True,
    )
    class_weights: ClassWeights | None = setting(
        None, '"balanced", or weights such as {cat: 3}; other classes get 1.', task_specific=True
    )
    reconstruction: Positive = setting(
        0.392, "The weight of the mean pixel error, if the model has a decoder.", hide_default=True, task_specific=True
    )
    teacher: str | None = setting(
        None, "A run or a weights file whose outputs the model learns too.", task_specific=True
    )
    distillation: Strength = setting(0.9, "The teacher's share of the loss. The labels have the rest.")
    temperature: Positive = setting(2.0, "What the teacher's and the model's logits are divided by to compare them.")


@dataclass(frozen=True, kw_only=True)
class AugmentationSettings:
    """Augmentation."""

    shift: WholeNumber = setting(0, "Move training images by up to this many pixels each way.", hide_default=True)
    rotate: NonNegative = setting(0.0, "Turn training images by up to this many degrees.", hide_default=True)
    zoom: Fraction = setting(0.0, "Scale training images up or down by up to this fraction.", hide_default=True)
    reflect: bool = setting(
        False,
        "Fill what a shift, turn or zoom uncovers with the image's reflection, and not with black.",
        hide_default=True,
        task_specific=True,
    )
    flip: bool = setting(
        False,
        "Mirror half of the training images. By default only in named data sets where that keeps the labels.",
        hide_default=True,
    )
    colour: Strength = setting(
        0.0, "Vary hue, saturation and value; at 1, by up to 5 degrees, 70 and 40 percent.", hide_default=True
    )
    erase: Fraction = setting(
        0.0,
        "Blank a part of each training image, whose sides are this fraction of the image's.",
        hide_default=True,
        task_specific=True,
    )
    mosaic: bool = setting(
        False,
        "Cut a detector's training images from four that lie side by side.",
        hide_default=True,
        task_specific=True,
    )
    settle: Fraction = setting(
        0.0, "The last fraction of the run, in which images are at most mirrored.", hide_default=True
    )


@dataclass(frozen=True, kw_only=True)
class RuntimeSettings:
    """Runtime."""

    out: str | None = setting(
        None, "The run folder, new or empty. By default a new one under runs/.", may_change_on_resume=True
    )
    seed: WholeNumber = setting(0, "Sets the initial weights, the order of the images and the augmentation.")
    device: str = setting("auto", '"auto", "cpu", "cuda" or "cuda:1".', may_change_on_resume=True)
    devices: Count | None = setting(
        None, "How many GPUs, or CPU processes, share each batch. torchrun and srun set it.", may_change_on_resume=True
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto",
        '"auto" is bfloat16 on GPUs that have it, and for the default capsule_head on such CPUs.',
        may_change_on_resume=True,
    )
    gpu_kernels: bool | None = setting(
        None,
        "Whether a GPU uses the Triton kernels and replays its steps as a CUDA graph. By default it does, but records "
        "no graph of your own code or of a timm backbone.",
        may_change_on_resume=True,
    )
    cache_gib: NonNegative = setting(
        2.0,
        "Files whose resized images take more than this are streamed, not held in memory.",
        may_change_on_resume=True,
    )
    workers: Count | None = setting(
        None, "Threads that decode images. By default one per core, up to 16.", may_change_on_resume=True
    )
