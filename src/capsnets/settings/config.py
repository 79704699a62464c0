"""The settings of a run. One definition gives the flags, the YAML keys and `train`'s arguments."""

import difflib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, get_args

Optimizer = Literal["sgd", "adam", "rmsprop", "muon", "muon_adam", "soap"]
Schedule = Literal["cycle", "steps", "exponential", "polynomial", "cosine"]
Loss = Literal[
    "cross_entropy",
    "binary_cross_entropy",
    "margin",
    "two_phase_margin",
    "spread",
    "spread_cross_entropy",
    "dice",
    "cross_entropy_dice",
    "ciou",
]
ClassWeights = Literal["balanced"] | dict[Any, float]
Precision = Literal["auto", "float32", "bfloat16"]


def _setting(description: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass
class TrainConfig:
    """Settings of a training run. Those left unset come from the recipe."""

    model: str = _setting(
        "A name from `capsnets models`. Masks in the data get pt_unet, boxes pt_yolo, and labels this.", "pt_small"
    )
    data: str = _setting(
        "A folder of images per class, a table of labels, a data set's name, or .npz, IDX, parquet or CIFAR files; "
        "or a folder of images with masks or boxes.",
        "fashion-mnist-sample",
    )
    images: str | None = _setting("With masks, in place of data: any folder of images.")
    masks: str | None = _setting("Any folder of those images' masks, which share a name or a number with them.")
    label_column: str | None = _setting("The table's column with the labels, where that is not obvious.")
    group_column: str | None = _setting(
        "Rows that agree in this column stay in one split. By default any that names a patient, subject, lesion, "
        'case or video; "none" for no groups.'
    )
    skip_bad: bool = _setting("Go on without unreadable or unpaired files, and list them.", False)
    window: list[float] | None = _setting("The values that are black and white. By default from percentiles.")
    background: bool | None = _setting("Whether the masks' first class is a background, which Dice leaves out.")
    ignore_label: int | None = _setting("The value in masks that does not count, or -1. By default 255, if clear.")
    out: str | None = _setting("The run folder, new or empty. By default a new one under runs/.")
    weights: str | None = _setting("A run or a weights file to fine-tune. It gives the model and its options.")
    recipe: str = _setting('"default" is short; "paper" is the paper\'s own.', "default")
    options: dict[str, Any] = field(
        default_factory=dict, metadata={"help": "The model's options, such as {depth: 20}."}
    )
    backbone: str | None = _setting("Such as timm's resnet18.a1_in1k. Without a model, it gets a capsule_head.")
    pretrained: bool | str = _setting("Whether a timm backbone starts from trained weights, or their file.", True)
    image_size: int | tuple[int, int] | None = _setting("Resize the images to one side length, or to [height, width].")
    max_side: int | None = _setting("Without image_size, images get their median size, scaled down to this side.")
    epochs: int | None = _setting("Passes over the training split.")
    max_images: int | None = _setting("Train on a fixed draw of at most this many of the training images.")
    batch_size: int | None = _setting("Images per step, over all devices.")
    optimizer: Optimizer | None = _setting(
        "Nesterov SGD, Adam or RMSprop; or Muon or SOAP on the hidden weights, with SGD or Adam on the rest."
    )
    learning_rate: float | None = _setting("The peak rate of all but Muon.")
    weight_decay: float | None = _setting("Added to the gradient. SOAP's is decoupled, and only its own.")
    momentum: float | None = _setting("For every optimizer; it is Adam's first beta, and RMSprop's decay.")
    muon_learning_rate: float | None = _setting("Muon's peak rate.")
    muon_weight_decay: float | None = _setting("Muon's decoupled weight decay.")
    backbone_rate: float | None = _setting("What the rate of a pretrained backbone is multiplied by.")
    schedule: Schedule | None = _setting("One linear cycle, steps down at the milestones, or a decay of that shape.")
    warmup: float | None = _setting("The fraction of the run for which a cycle or a cosine rises.")
    milestones: list[float] | None = _setting("The fractions of the run at which the steps come.")
    decay: float | None = _setting("What each step, or a whole exponential or cosine, multiplies the rate by.")
    loss: Loss | None = _setting("Segmenters take cross_entropy, dice or their sum, and detectors ciou.")
    label_smoothing: float | None = _setting("The share of each target that a cross-entropy spreads over all classes.")
    class_weights: ClassWeights | None = _setting('"balanced", or weights such as {cat: 3}; other classes get 1.')
    reconstruction: float | None = _setting("The weight of the mean pixel error, if the model has a decoder.")
    shift: int | None = _setting("Move training images by up to this many pixels.")
    rotate: float | None = _setting("Turn training images by up to this many degrees.")
    zoom: float | None = _setting("Scale training images up or down by up to this fraction.")
    colour: float | None = _setting("Vary hue, saturation and value; at 1, by up to 5 degrees, 70 and 40 percent.")
    mosaic: bool | None = _setting("Cut a detector's training images from four that lie side by side.")
    settle: float | None = _setting("The last fraction of the run, in which images are at most mirrored.")
    flip: bool | None = _setting(
        "Mirror training images. By default only in named data sets where that keeps the labels."
    )
    average: float | None = _setting("The decay of a moving average of the weights, which is then kept; 0 for none.")
    holdout: float = _setting(
        "The fraction of the training images that makes a missing split. 0 keeps the last epoch.", 0.1
    )
    seed: int = _setting("Sets the initial weights, the order of the images and the augmentation.", 0)
    device: str = _setting('"auto", "cpu", "cuda" or "cuda:1".', "auto")
    devices: int | None = _setting("How many GPUs, or CPU processes, share each batch. torchrun and srun set it.")
    precision: Precision = _setting('"auto" is bfloat16 on GPUs that have it, and otherwise float32.', "auto")
    gpu_kernels: bool = _setting(
        "Use the Triton kernels and a CUDA graph, which have not yet been run on a GPU.", False
    )
    cache_gib: float = _setting("Files whose resized images take more than this are streamed, not held in memory.", 2.0)
    workers: int | None = _setting("Threads that decode images. By default one per core, up to 16.")

    def __post_init__(self) -> None:
        for names, wanted, accepts in _RULES:
            for name in names.split():
                value = getattr(self, name)
                if not (accepts(value) or (value is None and getattr(TrainConfig, name, ...) is None)):
                    given = f"the text {value!r}" if isinstance(value, str) else repr(value)
                    raise ValueError(f"{name} must be {wanted}, but got {given}.")
        self.milestones = self.milestones and list(self.milestones)
        self.window = self.window and list(self.window)

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """As the constructor, but a misspelt name is answered with the right one."""
        names = [setting.name for setting in fields(cls)]
        for name in settings.keys() - names:
            guesses = difflib.get_close_matches(name, names, n=1)
            advice = f"Did you mean {guesses[0]}?" if guesses else f"The settings are {', '.join(names)}."
            raise ValueError(f"There is no setting named {name!r}. {advice}")
        return cls(**settings)


def _number(low: float, high: float = math.inf, kind: Any = int | float) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind) and not isinstance(value, bool) and low <= value < high


def _is_window(value: Any) -> bool:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return is_pair and all(map(_number(-sys.float_info.max), value)) and value[0] < value[1]


def _one_of(choices: Any) -> tuple[str, Callable[[Any], bool]]:
    return " or ".join(get_args(choices)), get_args(choices).__contains__


_JUST_ABOVE_ZERO = math.ulp(0)
_RULES: tuple[tuple[str, str, Callable[[Any], bool]], ...] = (
    (
        "model data images masks label_column group_column out weights recipe device backbone",
        "text",
        lambda value: isinstance(value, str),
    ),
    ("epochs devices workers max_side", "a whole number of at least 1", _number(1, kind=int)),
    ("batch_size max_images", "a whole number of at least 2, for the batch norms", _number(2, kind=int)),
    ("shift seed", "a whole number of at least 0", _number(0, 2**63, kind=int)),
    (
        "learning_rate muon_learning_rate decay reconstruction backbone_rate",
        "a number above 0",
        _number(_JUST_ABOVE_ZERO),
    ),
    ("weight_decay muon_weight_decay rotate cache_gib", "a number of at least 0", _number(0)),
    ("momentum warmup label_smoothing zoom settle average", "at least 0 and below 1", _number(0, 1)),
    ("colour", "from 0 to 1", _number(0, math.nextafter(1, 2))),
    ("ignore_label", "a whole number, or -1 for none", _number(-1, kind=int)),
    ("pretrained", "true, false or a file", lambda value: isinstance(value, bool | str)),
    ("holdout", "at least 0 and below 0.5", _number(0, 0.5)),
    ("window", "two numbers, the lower one first", _is_window),
    (
        "milestones",
        "a list of fractions of the run, such as [0.5, 0.75]",
        lambda value: isinstance(value, list | tuple) and all(map(_number(0, 1), value)),
    ),
    (
        "class_weights",
        "balanced, or a mapping from classes to numbers above 0",
        lambda value: (
            value == "balanced" or (isinstance(value, dict) and all(map(_number(_JUST_ABOVE_ZERO), value.values())))
        ),
    ),
    ("flip mosaic gpu_kernels skip_bad background", "true or false", lambda value: isinstance(value, bool)),
    ("options", "a mapping, such as {depth: 20}", lambda value: isinstance(value, dict)),
    ("optimizer", *_one_of(Optimizer)),
    ("schedule", *_one_of(Schedule)),
    ("loss", *_one_of(Loss)),
    ("precision", *_one_of(Precision)),
)
