"""PT layers as paper code writes them: two grouped convolutions, a transposing copy after each, and a 3D batch norm."""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from capsnets.models.parts.capsule_layers import PTLayers
from capsnets.models.segmentation.deeplab import ReLUDropout
from capsnets.models.segmentation.unet import UpBlock
from capsnets.nn import CapsuleBatchNorm, PTConv2d, PTLinear, ScalarConv2d
from capsnets.ops.batch_norm.activations import activate


class PlainPT(nn.Module):
    """A predict-first PT layer with a per-pixel prediction, and the weights of `layer`."""

    def __init__(self, layer: PTConv2d | PTLinear) -> None:
        super().__init__()
        types, self.dim, bias = layer.in_capsules, layer.out_dim, layer.tuning_bias is not None
        window = [
            getattr(layer, name, size)
            for name, size in (("kernel_size", 1), ("stride", 1), ("padding", 0), ("dilation", 1))
        ]
        self.predict = nn.Conv2d(types * layer.in_dim, types * self.dim, 1, groups=types, bias=bias)
        self.tune = nn.Conv2d(self.dim * types, self.dim * layer.out_capsules, *window, groups=self.dim, bias=bias)
        with torch.no_grad():
            self.predict.weight.copy_(layer.prediction_weight.transpose(1, 2).reshape_as(self.predict.weight))
            self.tune.weight.copy_(layer.tuning_weight.reshape_as(self.tune.weight))
            if bias:
                self.predict.bias.copy_(layer.prediction_bias.flatten())
                self.tune.bias.copy_(layer.tuning_bias.T.flatten())

    def forward(self, capsules: Tensor) -> Tensor:
        if capsules.ndim == 3:
            return self(capsules[..., None, None]).flatten(2)
        hidden = self.predict(capsules.flatten(1, 2)).unflatten(1, (-1, self.dim)).transpose(1, 2).contiguous()
        return self.tune(hidden.flatten(1, 2)).unflatten(1, (self.dim, -1)).transpose(1, 2).contiguous()


class PlainNorm(nn.Module):
    def __init__(self, layer: CapsuleBatchNorm) -> None:
        super().__init__()
        self.norm, self.activation = nn.BatchNorm3d(layer.capsules), layer.activation

    def forward(self, capsules: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if capsules.ndim == 3:
            return self(capsules[..., None, None]).flatten(2)
        result = self.norm(capsules)
        if shortcut is not None:
            result += shortcut
        return activate(result, self.activation)


class PlainConv(nn.Module):
    def __init__(self, layer: ScalarConv2d) -> None:
        super().__init__()
        self.weight, self.window = layer.weight, (layer.stride, layer.padding)

    def forward(self, capsules: Tensor) -> Tensor:
        return torch.conv2d(capsules.squeeze(2), self.weight, None, *self.window).unsqueeze(2)


class PlainKit(PTLayers):
    """Maps stay contiguous, as `[batch, capsules, dim, H, W]`."""

    def on_planes(self, operation: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        return operation(inputs.flatten(1, 2)).unflatten(1, inputs.shape[1:3])

    def concatenate(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(maps), dim=1)

    def stack(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(maps), dim=2)


class PlainAscent(nn.Module):
    """Resizes first, as the paper's U-Net does."""

    def __init__(self, level: UpBlock) -> None:
        super().__init__()
        self.parts = level

    def forward(self, below: Tensor, skip: Tensor) -> Tensor:
        return self.parts.level(torch.cat([skip, self.parts.narrow(self.parts.enlarge(below, skip))], dim=1))


_PLAIN = {
    PTConv2d: PlainPT,
    PTLinear: PlainPT,
    CapsuleBatchNorm: PlainNorm,
    ScalarConv2d: PlainConv,
    UpBlock: PlainAscent,
    ReLUDropout: lambda layer: nn.Sequential(nn.ReLU(inplace=True), nn.Dropout(layer.p)),
}


def to_baseline(model: nn.Module) -> nn.Module:
    """A copy of a freshly built model that computes the same with plain layers."""
    model = copy.deepcopy(model)
    for parent in list(model.modules()):
        if isinstance(getattr(parent, "factory", None), PTLayers):
            parent.factory = PlainKit()
        for name, layer in parent.named_children():
            if type(layer) in _PLAIN:
                setattr(parent, name, _PLAIN[type(layer)](layer))
    return model
