"""Running a network on sample inputs, to fit its new layers and to see which conversions harm it least."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import Dataset, IterableDataset

from capsnets.models.tools.regression import Moments, fit_to_moments
from capsnets.nn.drop_in import DropIn
from capsnets.utils.modules import call_order, copy_model, device_of, first_tensor

MAX_INPUTS = 2**14
"""A layer whose outputs each have more inputs is fitted to its weights, since their covariance would pass 1 GiB."""
_MAX_ROWS = 2**16  # of a layer's input patches; more hardly change the fit
_BATCH_SIZE = 64
_TRIAL_SAMPLES = 128


def read_batches(data: Tensor | Iterable[Any], max_samples: int) -> list[Tensor]:
    """The inputs of the first `max_samples` samples, kept so that every pass sees the same ones."""
    if isinstance(data, Tensor):
        data = data.split(_BATCH_SIZE)
    if not isinstance(data, Iterable) or (isinstance(data, Dataset) and not isinstance(data, IterableDataset)):
        raise ValueError(f"data must be a tensor or batches, as a DataLoader gives, but got a {type(data).__name__}.")
    batches, count = [], 0
    for batch in data:
        try:
            inputs = first_tensor(batch).detach()[: max_samples - count]
        except TypeError as error:
            raise ValueError(f"data must give batches of the model's inputs. {error}") from None
        if not inputs.isfinite().all():
            raise ValueError("data has values that are not finite.")
        if len(inputs):
            batches.append(inputs.clone())  # a loader may use its memory again
        count += len(inputs)
        if count == max_samples:
            break
    if not batches:
        raise ValueError("data has no samples. If it is a generator, it may have been used up.")
    return batches


class _AllCallsSeen(Exception):  # noqa: N818
    """Ends a forward pass whose rest is not needed."""


class Calibration:
    """Two copies of `model` in evaluation mode: the original, and one that takes each fit's dense weights in turn.

    Args:
        batches: of the model's inputs, on any device.
    """

    def __init__(self, model: nn.Module, batches: list[Tensor]) -> None:
        self._original = copy_model(model).eval().requires_grad_(False)
        self._converted = copy_model(self._original)
        self._batches = batches
        self._device = device_of(model)
        try:
            called = call_order(self._original, self._on_device(batches[0]))
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise ValueError(
                f"The model failed on a batch of data, {batches[0].dtype} {list(batches[0].shape)}: {error}"
            ) from error
        names = {layer: name for name, layer in self._original.named_modules()}
        self._calls = Counter(names[layer] for layer in called)

    def in_order(self, names: Iterable[str]) -> list[str]:
        """By their first calls. Layers that are never called come first, since other code may read their weights."""
        places = {name: place for place, name in enumerate(self._calls)}
        return sorted(names, key=lambda name: places.get(name, -1))

    @torch.no_grad()
    def convert(self, name: str, new: DropIn) -> float | None:
        """Fit `new` to give the original layer's outputs from the inputs that the layers converted so far leave it.

        Returns:
            The share of those outputs' squared norm that it keeps, or `None` if only its weights could be fitted.
        """
        moments = self._fit(name, new, self._batches)
        return None if moments is None else moments.share_kept(new.weight)

    @torch.no_grad()
    def errors(self, layers: dict[str, DropIn]) -> dict[str, float]:
        """For each layer, the squared error of the model's output if it alone is converted.

        Each is fitted on the first few samples, and measured on the last few.
        """
        count = math.ceil(_TRIAL_SAMPLES / len(self._batches[0]))
        fitted_on, measured_on = self._batches[:count], self._batches[-count:]
        expected = self._outputs(self._original, measured_on)
        errors = {}
        for name, new in layers.items():
            self._fit(name, new, fitted_on)
            errors[name] = (self._outputs(self._converted, measured_on) - expected).square().sum().item()
            _weight(self._converted, name).copy_(_weight(self._original, name))
        return errors

    def _fit(self, name: str, new: DropIn, batches: list[Tensor]) -> Moments | None:
        weight = _weight(self._original, name)
        new.fit(weight)
        moments = self._moments(name, new, batches) if self._calls[name] and weight[0].numel() <= MAX_INPUTS else None
        if moments is not None:
            fit_to_moments(new, weight, moments)
        _weight(self._converted, name).copy_(new.weight)
        return moments

    def _moments(self, name: str, new: DropIn, batches: list[Tensor]) -> Moments | None:
        """`None` if the layer's inputs are all zero."""
        layer: Any = self._original.get_submodule(name)
        matrix = layer.weight.flatten(1).to(torch.promote_types(layer.weight.dtype, torch.float32))
        width = matrix.shape[1]
        sums = Moments(matrix.new_zeros(width, width), torch.zeros_like(matrix), matrix.new_zeros(()))
        generator = torch.Generator().manual_seed(0)
        for batch in batches:
            calls = (self._inputs_of(model, name, batch) for model in (self._converted, self._original))
            for given, original in zip(*calls, strict=False):
                patches = _patches(new.layer, given)
                # Where the data steers the model, the two networks' rows may not be the same ones.
                old_patches = _patches(new.layer, original) if original.shape == given.shape else patches
                places = patches.shape[: patches.ndim - layer.weight.ndim + 1]
                drawn = torch.randperm(places.numel(), generator=generator)[: math.ceil(_MAX_ROWS / len(batches))]
                rows = torch.unravel_index(drawn.to(matrix.device), places)
                inputs = patches[rows].flatten(1).to(matrix.dtype)
                outputs = old_patches[rows].flatten(1).to(matrix.dtype) @ matrix.T
                sums.inputs.addmm_(inputs.T, inputs)
                sums.cross.addmm_(outputs.T, inputs)
                sums.outputs.add_(outputs.square().sum())
        if not (sums.inputs.trace() + sums.outputs).isfinite():
            raise ValueError(f"On this data, the inputs of {name or 'the model'} are not finite.")
        return sums if sums.inputs.trace() else None

    def _inputs_of(self, model: nn.Module, name: str, batch: Tensor) -> list[Tensor]:
        """What the layer is given in each of its calls."""
        seen = []

        def keep(_: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
            seen.append(first_tensor(args or kwargs).clone())  # later layers may work in place
            if len(seen) == self._calls[name]:
                raise _AllCallsSeen

        with model.get_submodule(name).register_forward_pre_hook(keep, with_kwargs=True), suppress(_AllCallsSeen):
            model(self._on_device(batch))
        return seen

    def _outputs(self, model: nn.Module, batches: Sequence[Tensor]) -> Tensor:
        return torch.cat([first_tensor(model(self._on_device(batch))).flatten().float() for batch in batches])

    def _on_device(self, batch: Tensor) -> Tensor:
        return batch.to(self._device, copy=True)  # the first layer may work in place


def _weight(model: nn.Module, name: str) -> Tensor:
    return model.get_submodule(name).get_parameter("weight")


def _patches(layer: Any, inputs: Tensor) -> Tensor:
    """What each output of a PT `layer` is made from: `[batch, *positions, channels, *kernel_size]`."""
    if not hasattr(layer, "kernel_size"):
        return inputs.reshape(-1, inputs.shape[-1])
    axes = len(layer.kernel_size)
    batch = inputs.unsqueeze(0) if inputs.ndim == axes + 1 else inputs
    patches = F.pad(batch, [side for size in reversed(layer.padding) for side in (size, size)])
    for axis, (size, stride, dilation) in enumerate(zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)):
        patches = patches.unfold(2 + axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
    return patches.movedim(1, 1 + axes)
