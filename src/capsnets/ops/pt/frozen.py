"""A PT layer for inference, which packs its weights once and not on every call."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Size, Tensor

from capsnets.ops._compat import is_exporting
from capsnets.ops.checks import Pair, check_capsule_map
from capsnets.ops.dispatch import building, can_use_kernel, retry_without_kernels
from capsnets.ops.layout import to_capsule_map
from capsnets.ops.pt import definition
from capsnets.ops.pt.functional import check_window

_MAX_SHAPES = 4
_MAX_DENSE_DIM = 4


@dataclass(frozen=True)
class FrozenPT:
    """`definition.predict_and_tune` with weights that no longer change, and with the norms on either side of it."""

    prediction: Tensor | None
    """`[in_capsules, in_dim, out_dim]`. Without one, the layer is an ordinary convolution, on poses of size 1."""
    tuning: Tensor
    stride: Pair
    padding: Pair
    dilation: Pair
    affine: tuple[Tensor, Tensor] | None = None
    """A scale and a shift `[in_capsules]`, and then a ReLU, for the input."""
    shift: Tensor | None = None
    """`[out_capsules]`, added to the output."""
    relu: bool = False
    _kernels: dict[tuple[Size, int], Callable[[Tensor], Tensor]] = field(default_factory=dict, init=False, repr=False)

    def after(self, scale: Tensor, shift: Tensor) -> Self:
        """This layer on `relu(capsules * scale + shift)`. It needs a prediction stage."""
        return replace(self, affine=(scale, shift))

    def then(self, scale: Tensor, shift: Tensor, relu: bool) -> Self:
        """This layer followed by `output * scale + shift` and, with `relu`, a ReLU."""
        return replace(self, tuning=self.tuning * scale[:, None, None, None], shift=shift, relu=relu)

    @retry_without_kernels
    def __call__(self, capsules: Tensor) -> Tensor:
        """`[batch, in_capsules, in_dim, H, W]` -> `[batch, out_capsules, out_dim, H', W']`, without gradients."""
        if not can_use_kernel(capsules, self.tuning, fits_gpu=False):
            return self._by_definition(capsules)
        key = capsules.shape, torch.get_num_threads()
        if (kernel := self._kernels.get(key)) is None:
            with building():
                from capsnets.ops.pt.cpu import freeze

            in_dim = len(self.tuning) if self.prediction is None else self.prediction.shape[1]
            check_capsule_map("A frozen PT layer", capsules, self.tuning.shape[2], in_dim)
            geometry = check_window(capsules, self.tuning, self.stride, self.padding, self.dilation)
            if len(self._kernels) == _MAX_SHAPES:
                self._kernels.clear()
            kernel = self._kernels[key] = freeze(self, capsules, geometry)
        return kernel(capsules)

    def _by_definition(self, capsules: Tensor) -> Tensor:
        if self.affine is not None:
            scale, shift = (vector[:, None, None, None] for vector in self.affine)
            capsules = shift.addcmul(capsules, scale).relu_()
        if is_exporting() and (self.prediction is None or self.prediction.shape[1] <= _MAX_DENSE_DIM):
            return self._dense_convolution(capsules)
        outputs = definition.predict_and_tune(
            capsules, self.prediction, self.tuning, self.stride, self.padding, self.dilation
        )
        if self.shift is not None:
            outputs += self.shift[:, None, None, None]
        return outputs.relu_() if self.relu else outputs

    def _dense_convolution(self, capsules: Tensor) -> Tensor:
        """It takes `in_dim` times the arithmetic, but other runtimes spend more than that on the transposes."""
        out_dim = len(self.tuning)
        if self.prediction is None:
            filters = self.tuning[0]
        else:
            dense = definition.dense_weight(self.prediction, self.tuning)
            filters = dense.permute(1, 0, 3, 2, 4, 5).flatten(2, 3).flatten(0, 1)
        bias = None if self.shift is None else self.shift[:, None].expand(-1, out_dim).flatten()
        planes = F.conv2d(capsules.flatten(1, 2), filters, bias, self.stride, self.padding, self.dilation)
        return to_capsule_map(planes.relu() if self.relu else planes, out_dim)
