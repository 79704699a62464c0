"""A PT layer that stands where a convolution or a linear layer stood."""

import math

import torch
from torch import Tensor, nn

from capsnets.nn.layer import Layer
from capsnets.nn.pt import PTConv2d, PTLayer, PTLinear
from capsnets.nn.pt_nd import PTConv1d, PTConv3d
from capsnets.ops.pt.definition import dense_weight

Ordinary = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
_CONVOLUTIONS = {1: PTConv1d, 2: PTConv2d, 3: PTConv3d}
_WINDOW = ("kernel_size", "stride", "padding", "dilation")
_SIZES = ("in_features", "out_features", "in_channels", "out_channels", "groups")


class DropIn(Layer):
    """Takes and returns the shapes that `original` does, and reads each run of `dim` channels as a capsule.

    It has the original's bias and sizes too, and a `weight` for code that reads it.

    Args:
        original: the layer to stand in for. Its device and dtype are kept.
        in_dim: the size of an input capsule's pose.
        out_dim: the size of an output capsule's pose.
        padding: a convolution's padding along each axis, as numbers even if `original` has it as "same".
    """

    can_fuse_children = False

    def __init__(self, original: Ordinary, in_dim: int, out_dim: int, padding: tuple[int, ...] = ()) -> None:
        super().__init__()
        weight = original.weight
        self.bias = original.bias
        for name in (*_SIZES, *_WINDOW):
            if hasattr(original, name):
                setattr(self, name, getattr(original, name))
        self._weight_shape = weight.shape
        self._axes = weight.ndim - 2
        window = {}
        if self._axes:
            window = {name: getattr(original, name) for name in _WINDOW} | {"padding": padding}
        sizes = (weight.shape[1] // in_dim, in_dim, len(weight) // out_dim, out_dim)
        build = _CONVOLUTIONS[self._axes] if self._axes else PTLinear
        self.layer: PTLayer = build(*sizes, **window, init="paper", device=weight.device, dtype=weight.dtype)
        self.layer.requires_grad_(weight.requires_grad)
        self.train(original.training)

    def reset_parameters(self) -> None:
        """Draw new weights for the PT layer, and a new bias as torch's own layers do."""
        super().reset_parameters()
        if self.bias is not None:
            bound = math.prod(self._weight_shape[1:]) ** -0.5
            nn.init.uniform_(self.bias, -bound, bound)

    @property
    def weight(self) -> Tensor:
        """Of the ordinary layer that computes the same. It is made anew on each read, so writing to it does nothing."""
        prediction, tuning = self._factors()
        return dense_weight(prediction, tuning.unsqueeze(4)).permute(1, 0, 3, 2, 4, 5).reshape(self._weight_shape)

    @torch.no_grad()
    def fit(self, weight: Tensor) -> None:
        """Take the weights that bring `self.weight` closest to this one.

        For each input capsule and output component, that is the best rank-1 fit to a matrix with a column for each
        input component, so its right singular vector comes from a small Gram matrix.
        """
        layer = self.layer
        (prediction, tuning) = self._factors()
        blocks = weight.cpu().double().reshape(layer.out_capsules, layer.out_dim, layer.in_capsules, layer.in_dim, -1)
        directions = torch.linalg.eigh(torch.einsum("dmcnk,dmcpk->cmnp", blocks, blocks)).eigenvectors[..., -1]
        prediction.copy_(directions.mT)
        tuning.copy_(torch.einsum("dmcnk,cmn->mdck", blocks, directions))

    def forward(self, inputs: Tensor) -> Tensor:
        if not self._axes:
            outputs = self._run(inputs.reshape(-1, inputs.shape[-1]))
            return outputs.contiguous().view(*inputs.shape[:-1], outputs.shape[1])
        if inputs.ndim == self._axes + 1:  # torch's convolutions take a sample without its batch axis
            return self(inputs.unsqueeze(0)).squeeze(0)
        # Code that calls `view` on the result counts on the layout that a convolution would give.
        outputs = self._run(inputs)
        if self._axes > 1 and inputs.stride(1) == 1 and not inputs.is_contiguous():
            return outputs.movedim(1, -1).contiguous().movedim(-1, 1)
        return outputs.contiguous()

    def _run(self, features: Tensor) -> Tensor:
        layer = self.layer
        if features.shape[1] != self._weight_shape[1]:
            raise ValueError(f"This layer takes {self._weight_shape[1]} channels, but got {features.shape[1]}.")
        capsules = layer(features.unflatten(1, (layer.in_capsules, layer.in_dim)))
        # Joined with the channels last, which moves each value only within its own pixel.
        outputs = capsules.movedim((1, 2), (-2, -1)).flatten(-2)
        return (outputs if self.bias is None else outputs + self.bias.to(outputs.dtype)).movedim(-1, 1)

    def _factors(self) -> tuple[Tensor, Tensor]:
        """Views `[in_capsules, in_dim, out_dim]` and `[out_dim, out_capsules, in_capsules, taps]`."""
        prediction = self.layer.prediction_weight
        tuning = self.layer.tuning_weight
        return (prediction.squeeze(3), tuning) if self._axes else (prediction, tuning.unsqueeze(3))

    def extra_repr(self) -> str:
        return f"{self._weight_shape[1]}, {self._weight_shape[0]}, bias={self.bias is not None}"
