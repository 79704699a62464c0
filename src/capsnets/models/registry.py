"""Models by name."""

import difflib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from torch import nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Network, PlainNetwork, Problem
from capsnets.models.parts.timm_backbone import timm_backbones
from capsnets.ops.checks import as_pair, check_choice, check_positive

Builder = TypeVar("Builder", bound=Callable[..., nn.Module])

# The classes and the image size of the papers' CIFAR-10, ISIC and VOC networks.
_PAPER_PROBLEMS = {"classification": (10, 32), "segmentation": (2, 256), "detection": (20, 640)}


class ModelInfo(NamedTuple):
    """A registered model. Its builder takes a `Problem`, then the model's options by keyword."""

    name: str
    task: str
    build: Callable[..., nn.Module]

    @property
    def description(self) -> str:
        return inspect.cleandoc(self.build.__doc__ or "").partition("\n")[0]

    @property
    def default_options(self) -> dict[str, Any]:
        _problem, *options = inspect.signature(self.build).parameters.values()
        return {option.name: option.default for option in options}


_MODELS: dict[str, ModelInfo] = {}


def register(task: str) -> Callable[[Builder], Builder]:
    """Add a builder to the registry, under its own name."""

    def add(build: Builder) -> Builder:
        _MODELS[build.__name__] = ModelInfo(build.__name__, task, build)
        return build

    return add


def list_models(task: str | None = None) -> list[str]:
    """The names that `create_model` takes, for one task or for all."""
    check_choice("list_models", "task", task, [None, *sorted({info.task for info in _MODELS.values()})])
    return sorted(name for name, info in _MODELS.items() if task in (None, info.task))


def model_info(name: str) -> ModelInfo:
    if name not in _MODELS:
        guesses = "".join(f" Did you mean {guess}?" for guess in difflib.get_close_matches(name.lower(), _MODELS, n=1))
        raise ValueError(f"There is no model named {name!r}.{guesses} The models are {', '.join(list_models())}.")
    return _MODELS[name]


def resolve_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """All of a model's options: `options`, and the defaults for the rest."""
    defaults = model_info(name).default_options
    for option, value in options.items():
        if option not in defaults:
            raise ValueError(f"{name} has no option {option!r}. Its options are {', '.join(defaults)}.")
        if isinstance(defaults[option], bool):
            check_choice(name, option, value, (False, True))
    return defaults | options


def create_model(
    name: str,
    num_classes: int | None = None,
    in_channels: int = 3,
    image_size: int | tuple[int, int] | None = None,
    *,
    pretrained: bool | str = False,
    **options: Any,
) -> Any:
    """Build a model with fresh weights. What is left out is as in the paper's CIFAR-10, two-class or VOC form.

    Args:
        image_size: a number, or `(height, width)`.
        pretrained: give a timm backbone its trained weights, from the Hugging Face Hub or from this file.
        options: the model's own, such as `depth`; `capsnets models` lists them.

    Returns:
        A `Network` from images `[batch, in_channels, H, W]` to a classifier's `[batch, num_classes]`, a segmenter's
        `[batch, num_classes, H, W]` or a `Detector`'s `[batch, candidates, 5 + num_classes]`.
    """
    info, options = model_info(name), resolve_options(name, options)
    paper_classes, paper_size = _PAPER_PROBLEMS[info.task]
    num_classes = paper_classes if num_classes is None else num_classes
    check_positive(name, num_classes=num_classes, in_channels=in_channels)
    size = as_pair(name, "image_size", paper_size if image_size is None else image_size)
    problem = Problem(name, num_classes, in_channels, size)
    model = info.build(problem, **options)
    if not isinstance(model, Network):
        model = _as_network(model, problem, info.task)
    if pretrained:
        backbone = next(timm_backbones(model), None)
        if backbone is None:
            raise ValueError(f"This {name} has no timm backbone, so there are no pretrained weights for it.")
        backbone.load_pretrained(None if pretrained is True else pretrained)
    return model


def _as_network(module: Any, problem: Problem, task: str) -> Network:
    """A builder's plain module, whose outputs are taken for logits."""
    if not isinstance(module, nn.Module) or task == "detection":
        wanted = "a Detector" if task == "detection" else "a torch.nn.Module"
        raise TypeError(f"The builder {problem.model_name} must return {wanted}, but gave a {type(module).__name__}.")
    return Classifier(problem, module, nn.Identity()) if task == "classification" else PlainNetwork(problem, module)
