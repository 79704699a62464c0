"""The PT paper's method as a function: any network, with PT layers in place of its own."""

import glob
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any, NamedTuple, get_args, overload

from torch import Tensor, nn

from capsnets.models.tools.calibration import Calibration, read_batches
from capsnets.nn.drop_in import DropIn, Ordinary
from capsnets.nn.pt import PTLayer
from capsnets.ops._compat import has_hooks
from capsnets.ops.checks import check_positive
from capsnets.utils.modules import copy_model, count_parameters, named_children

_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class Replaced(NamedTuple):
    sizes: str
    """Such as "16x4 -> 32x4"."""
    kept: float | None
    """The share of the old layer's squared norm that the fit keeps: of its outputs on the data, or else its weights."""


@dataclass(frozen=True)
class Conversion:
    """What `capsulize` did, by the layers' names. Print it for a table."""

    replaced: dict[str, Replaced]
    left: dict[str, str]
    """Each with the reason."""
    parameters_before: int
    parameters_after: int
    skip: tuple[str, ...] = ()
    """The convolutions and linear layers that were left. As `capsulize`'s `skip`, it builds the same network again."""

    def __str__(self) -> str:
        lines = [
            f"replaced {name or 'the model'}: {sizes}" + ("" if kept is None else f", whose fit keeps {kept:.0%}")
            for name, (sizes, kept) in self.replaced.items()
        ]
        lines += [f"left {name or 'the model'}: {reason}" for name, reason in self.left.items()]
        return "\n".join([*lines, f"parameters: {self.parameters_before:,} -> {self.parameters_after:,}"])


@overload
def capsulize(
    model: Ordinary,
    dim: int = 4,
    *,
    data: Tensor | Iterable[Any] | None = None,
    budget: float | None = None,
    max_samples: int = 1024,
    fit: bool = True,
    skip: str | Iterable[str] = (),
) -> nn.Module: ...
@overload
def capsulize[Model: nn.Module](
    model: Model,
    dim: int = 4,
    *,
    data: Tensor | Iterable[Any] | None = None,
    budget: float | None = None,
    max_samples: int = 1024,
    fit: bool = True,
    skip: str | Iterable[str] = (),
) -> Model: ...
def capsulize(
    model: nn.Module,
    dim: int = 4,
    *,
    data: Tensor | Iterable[Any] | None = None,
    budget: float | None = None,
    max_samples: int = 1024,
    fit: bool = True,
    skip: str | Iterable[str] = (),
) -> nn.Module:
    """A copy of `model` whose convolutions and linear layers are PT layers. Its attribute `conversion` says which.

    Every layer keeps its outer shapes and its bias. One whose outputs do not split into capsules, such as a
    classifier's last, gives poses of size 1.

    Args:
        model: any module. It is left as it is.
        dim: the size of the poses. A layer shrinks to about `1 / dim` of its weights.
        data: sample inputs, preprocessed as the model takes them: a tensor `[samples, ...]`, or batches such as a
            DataLoader gives, of which any labels are ignored. Each layer is then fitted to its old outputs on these,
            which keeps far more of the accuracy than a fit to its weights does.
        budget: the share of the parameters that may remain. Only as many layers as that takes are converted, those
            that do the least harm first. By default all are.
        max_samples: how many of the first samples of `data` are used.
        fit: start each layer from the best fit to the old one, and not from fresh weights.
        skip: names of layers to leave, with `*` for any text.
    """
    check_positive("capsulize", dim=dim, max_samples=max_samples)
    if budget is not None and not (isinstance(budget, Real) and 0 < budget <= 1):
        raise ValueError(f"budget is a share of the parameters, above 0 and at most 1, but got {budget!r}.")
    if data is not None and not fit:
        raise ValueError("data is for the fit, which fit=False leaves out. Give only one of them.")
    patterns = [skip] if isinstance(skip, str) else list(skip)
    holder = nn.ModuleDict({"model": copy_model(model)})  # the model may itself be such a layer
    layers: dict[str, Any] = {
        name: layer
        for name, layer in holder["model"].named_modules()
        if isinstance(layer, (*get_args(Ordinary), *_TRANSPOSED))
    }
    if unused := [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in layers)]:
        raise ValueError(f"skip has {unused[0]!r}, but no convolution or linear layer is named so. Try 'NAME.*'.")
    owners = Counter(weight for layer in holder.modules() for weight in layer.parameters(recurse=False))

    new, left = {}, {}
    for name, layer in layers.items():
        is_skipped = any(fnmatchcase(name, pattern) for pattern in patterns)
        reason = "it was skipped" if is_skipped else _obstacle(layer, dim, owners)
        if reason:
            left[name] = reason
        else:
            new[name] = DropIn(layer, dim, 1 if len(layer.weight) % dim else dim, _padding(layer) or ())

    calibration = None if data is None else Calibration(holder["model"], read_batches(data, max_samples))
    if budget is not None:
        chosen = _within_budget(budget, count_parameters(model), layers, new, calibration)
        left |= {name: "the budget is met without it" for name in new if name not in chosen}
        new = {name: layer for name, layer in new.items() if name in chosen}
    kept = {name: calibration.convert(name, new[name]) for name in calibration.in_order(new)} if calibration else {}
    if fit:
        kept |= {name: _fit_to_weights(new[name], layers[name]) for name in new if kept.get(name) is None}
    replaced = {name: Replaced(PTLayer.extra_repr(layer.layer), kept.get(name)) for name, layer in new.items()}
    same = tuple(glob.escape(name) for name in layers if name not in new)

    for name, layer in holder["model"].named_modules():
        has_matrices = any(weight.ndim > 1 and "weight" in key for key, weight in layer.named_parameters(recurse=False))
        if has_matrices and name not in layers:
            left[name] = f"a {type(layer).__name__} is no convolution or linear layer"
    stand_ins = {layers[name]: layer for name, layer in new.items()}
    for parent in list(holder.modules()):
        for name, child in named_children(parent):
            if child in stand_ins:
                setattr(parent, name, stand_ins[child])

    converted: Any = holder["model"]
    converted.conversion = Conversion(replaced, left, count_parameters(model), count_parameters(converted), same)
    return converted


def _obstacle(layer: Any, dim: int, owners: Counter[nn.Parameter]) -> str | None:
    """Why `layer` cannot be converted, if it cannot."""
    if isinstance(layer, _TRANSPOSED):
        return "there is no transposed PT layer"
    if type(layer) not in get_args(Ordinary):
        return f"it is a {type(layer).__name__}, which may compute something else"
    if has_hooks(layer):
        return "it has hooks"
    if owners[layer.weight] > 1:
        return "its weights are tied to another layer's"
    if getattr(layer, "groups", 1) > 1:
        return "it is grouped or depthwise already"
    if getattr(layer, "padding_mode", "zeros") != "zeros" or _padding(layer) is None:
        return "PT layers pad with zeros, and alike on both sides"
    if layer.weight.shape[1] % dim:
        return f"its {layer.weight.shape[1]} inputs do not split into capsules of {dim}"
    return None


def _padding(layer: Any) -> tuple[int, ...] | None:
    padding = getattr(layer, "padding", ())
    if not isinstance(padding, str):
        return padding
    if padding == "valid":
        return (0,) * len(layer.kernel_size)
    totals = [step * (size - 1) for size, step in zip(layer.kernel_size, layer.dilation, strict=True)]
    return None if any(total % 2 for total in totals) else tuple(total // 2 for total in totals)


def _within_budget(
    budget: float, before: int, layers: dict[str, Any], new: dict[str, DropIn], calibration: Calibration | None
) -> list[str]:
    """The names of those of the `new` layers that bring a model of `before` parameters within `budget`."""
    savings = {name: count_parameters(layers[name]) - count_parameters(layer) for name, layer in new.items()}
    savings = {name: saved for name, saved in savings.items() if saved > 0}
    needed = before - math.floor(budget * before)
    if sum(savings.values()) < needed:
        least = math.ceil(1000 * (1 - sum(savings.values()) / before)) / 1000
        raise ValueError(
            f"Converting all layers that can be converted leaves {least} of the parameters, which is over the budget "
            f"of {budget}. Raise the budget or dim, or skip fewer layers."
        )
    if calibration:
        errors = calibration.errors({name: new[name] for name in savings})
    else:  # on copies, since the new layers may have to keep their fresh weights
        errors = {name: 1 - _fit_to_weights(copy_model(new[name]), layers[name]) for name in savings}
    return _choose(savings, errors, needed)


def _choose(savings: dict[str, int], errors: dict[str, float], needed: int) -> list[str]:
    """Layers that save `needed` parameters: by the least error for each one saved, less any that can then be spared."""
    chosen: list[str] = []
    for name in sorted(savings, key=lambda name: errors[name] / savings[name]):
        if needed <= 0:
            break
        chosen.append(name)
        needed -= savings[name]
    for name in sorted(chosen, key=errors.__getitem__, reverse=True):
        if needed + savings[name] <= 0:
            chosen.remove(name)
            needed += savings[name]
    return chosen


def _fit_to_weights(new: DropIn, layer: Any) -> float:
    """Returns the share of the old weights' squared norm that the fit keeps."""
    new.fit(layer.weight)
    fitted, original = (module.weight.detach().cpu().double().square().sum().item() for module in (new, layer))
    return fitted / original if original else 1.0
