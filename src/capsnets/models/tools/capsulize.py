"""The PT paper's method as a function: any network, with PT layers in place of its own."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, get_args, overload

from torch import nn

from capsnets.nn.drop_in import DropIn, Ordinary
from capsnets.nn.pt import PTLayer
from capsnets.ops._compat import has_hooks
from capsnets.ops.checks import check_positive
from capsnets.utils.modules import Model, copy_model, count_parameters, named_children

_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class Replaced(NamedTuple):
    sizes: str
    """Such as "16x4 -> 32x4"."""
    kept: float | None
    """The share of the old weights' squared norm that the fit keeps."""


@dataclass(frozen=True)
class Conversion:
    """What `capsulize` did, by the layers' names. Print it for a table."""

    replaced: dict[str, Replaced]
    left: dict[str, str]
    """Each with the reason."""
    parameters_before: int
    parameters_after: int

    def __str__(self) -> str:
        lines = [
            f"replaced {name or 'the model'}: {sizes}" + ("" if kept is None else f", whose fit keeps {kept:.0%}")
            for name, (sizes, kept) in self.replaced.items()
        ]
        lines += [f"left {name or 'the model'}: {reason}" for name, reason in self.left.items()]
        return "\n".join([*lines, f"parameters: {self.parameters_before:,} -> {self.parameters_after:,}"])


@overload
def capsulize(model: Ordinary, dim: int = 4, *, fit: bool = True, skip: str | Iterable[str] = ()) -> nn.Module: ...
@overload
def capsulize(model: Model, dim: int = 4, *, fit: bool = True, skip: str | Iterable[str] = ()) -> Model: ...
def capsulize(model: nn.Module, dim: int = 4, *, fit: bool = True, skip: str | Iterable[str] = ()) -> nn.Module:
    """A copy of `model` whose convolutions and linear layers are PT layers. Its attribute `conversion` says which.

    Every layer keeps its outer shapes and its bias. One whose outputs do not split into capsules, such as a
    classifier's last, gives poses of size 1.

    Args:
        model: any module. It is left as it is.
        dim: the size of the poses. A layer shrinks to about `1 / dim` of its weights.
        fit: start each layer from the best fit to its old weights, and not from fresh ones.
        skip: names of layers to leave, with `*` for any text.
    """
    check_positive("capsulize", dim=dim)
    patterns = [skip] if isinstance(skip, str) else list(skip)
    holder = nn.ModuleDict({"model": copy_model(model)})  # the model may itself be such a layer
    layers = {
        name: layer
        for name, layer in holder["model"].named_modules()
        if isinstance(layer, (*get_args(Ordinary), *_TRANSPOSED))
    }
    if unused := [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in layers)]:
        raise ValueError(f"skip has {unused[0]!r}, but no convolution or linear layer is named so. Try 'NAME.*'.")
    owners = Counter(weight for layer in holder.modules() for weight in layer.parameters(recurse=False))

    new, replaced, left = {}, {}, {}
    for name, layer in layers.items():
        is_skipped = any(fnmatchcase(name, pattern) for pattern in patterns)
        reason = "it was skipped" if is_skipped else _obstacle(layer, dim, owners)
        if reason:
            left[name] = reason
        else:
            new[layer], replaced[name] = _convert(layer, dim, fit)
    for name, layer in holder["model"].named_modules():
        has_matrices = any(weight.ndim > 1 and "weight" in key for key, weight in layer.named_parameters(recurse=False))
        if has_matrices and name not in layers:
            left[name] = f"a {type(layer).__name__} is no convolution or linear layer"
    for parent in list(holder.modules()):
        for name, child in named_children(parent):
            if child in new:
                setattr(parent, name, new[child])

    converted: Any = holder["model"]
    converted.conversion = Conversion(replaced, left, count_parameters(model), count_parameters(converted))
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


def _convert(layer: Any, dim: int, fit: bool) -> tuple[DropIn, Replaced]:
    new = DropIn(layer, dim, 1 if len(layer.weight) % dim else dim, _padding(layer) or ())
    kept = None
    if fit:
        new.fit(layer.weight)
        fitted, original = (module.weight.detach().cpu().double().square().sum().item() for module in (new, layer))
        kept = fitted / original if original else 1.0
    return new, Replaced(PTLayer.extra_repr(new.layer), kept)
