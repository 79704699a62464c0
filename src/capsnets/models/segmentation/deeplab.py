"""PT-DeepLabv3+ and DeepLabv3+."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.models.base.network import Problem
from capsnets.models.base.segmenter import Segmenter
from capsnets.models.parts.capsule_layers import PTLayers
from capsnets.models.parts.cnn_layers import CNNLayers
from capsnets.models.parts.factory import LayerFactory, Width, conv_norm_act
from capsnets.models.parts.options import scaled
from capsnets.models.parts.timm_backbone import TimmBackbone
from capsnets.models.registry import register
from capsnets.ops.checks import check_choice, check_positive

_DILATIONS = (6, 12, 18)  # at an output stride of 16
_DETAIL_STRIDE = 4


class DeepLab(Segmenter):
    """Maps images `[batch, in_channels, H, W]` to logits `[batch, num_classes, H, W]`.

    Args:
        widths: of the pyramid and the decoder, and of the fine map that joins the decoder.
    """

    def __init__(
        self,
        problem: Problem,
        factory: LayerFactory,
        widths: list[Width],
        backbone: str,
        output_stride: int,
        multi_grid: bool,
    ) -> None:
        super().__init__(problem)
        check_choice(problem.model_name, "output_stride", output_stride, (8, 16))
        self.backbone = TimmBackbone(problem, backbone, output_stride)
        if multi_grid:
            _apply_multi_grid(self.backbone.network, 32 // output_stride)
        dim = widths[0].dim
        self._detail = next((n for n, stride in enumerate(self.backbone.strides) if stride >= _DETAIL_STRIDE), 0)
        coarse, fine = (self.backbone.channels[stage] for stage in (-1, self._detail))
        if coarse % dim or fine % dim:
            raise ValueError(f"{backbone}'s {fine} and {coarse} channels do not split into capsules of dim {dim}.")
        self.head = DeepLabHead(
            factory,
            Width(coarse // dim, dim),
            Width(fine // dim, dim),
            widths[0],
            widths[1],
            problem.num_classes,
            output_stride,
        )

    def forward(self, images: Tensor) -> Tensor:
        self.check_images(images)
        maps = self.backbone(images)
        return _resize(self.head(maps[-1], maps[self._detail]), images.shape[2:])


class DeepLabHead(nn.Module):
    """The atrous pyramid and the decoder: from a coarse and a fine feature map to logits of the fine one's size."""

    def __init__(
        self,
        factory: LayerFactory,
        coarse: Width,
        fine: Width,
        width: Width,
        detail: Width,
        classes: int,
        output_stride: int,
    ) -> None:
        super().__init__()
        self.factory = factory
        self.entry = factory.entry(coarse.dim)
        self.branches = nn.ModuleList([conv_norm_act(factory, coarse, width, 1)])
        for dilation in _DILATIONS:
            conv = factory.conv(coarse, width, 3, dilation=dilation * 16 // output_stride)
            self.branches.append(nn.Sequential(conv, factory.norm(width)))
        self.context = nn.Sequential(factory.global_pool(coarse), conv_norm_act(factory, coarse, width, 1))
        self.merge = _unit_with_dropout(factory, factory.stacked_width(width, len(self.branches) + 1), width, 1, 0.5)
        self.detail = conv_norm_act(factory, fine, detail, 1)
        self.refine = nn.Sequential(
            _unit_with_dropout(factory, Width(width.capsules + detail.capsules, width.dim), width, 3, 0.5),
            _unit_with_dropout(factory, width, width, 3, 0.1),
            factory.to_scores(width, classes),
        )

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        factory, coarse = self.factory, self.entry(coarse)
        branches = [branch(coarse) for branch in self.branches]
        merged = self.merge(factory.stack([*branches, self.context(coarse).expand_as(branches[0])]))
        enlarged = factory.on_planes(partial(_resize, size=fine.shape[2:]), merged)
        return self.refine(factory.concatenate([enlarged, self.detail(self.entry(fine))]))


class ReLUDropout(nn.Dropout):
    """A ReLU and then dropout. Dropped values are pushed below zero first, so backward needs no mask."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return inputs.relu()
        offsets = torch.rand_like(inputs).sub_(self.p).clamp_(max=0).sign_().mul_(torch.finfo(inputs.dtype).max)
        return offsets.add_(inputs, alpha=1 / (1 - self.p)).relu_()


def _unit_with_dropout(factory: LayerFactory, source: Width, target: Width, kernel_size: int, rate: float) -> nn.Module:
    return nn.Sequential(*conv_norm_act(factory, source, target, kernel_size, activation=None), ReLUDropout(rate))


def _resize(planes: Tensor, size: torch.Size) -> Tensor:
    return F.interpolate(planes, size, mode="bilinear", align_corners=True)


def _apply_multi_grid(network: nn.Module, base: int) -> None:
    """Give the blocks of a ResNet's last stage 1, 2 and 4 times the dilation. Other backbones keep timm's."""
    for index, block in enumerate(getattr(network, "layer4", ())):
        for conv in block.modules():
            if isinstance(conv, nn.Conv2d) and conv.kernel_size == (3, 3):
                conv.dilation = conv.padding = (base * 2 ** min(index, 2),) * 2


@register("segmentation", test_options=[{"backbone": "test_resnet", "width": 0.2}])
def pt_deeplabv3plus(
    problem: Problem,
    backbone: str = "resnet101",
    width: float = 1.0,
    dim: int = 8,
    output_stride: int = 16,
    multi_grid: bool = True,
) -> Segmenter:
    """PT-DeepLabv3+: a timm backbone, then a capsule pyramid and decoder.

    `width` multiplies the capsules after the backbone. `multi_grid` is the paper's dilation of a ResNet's last stage.
    """
    check_positive(problem.model_name, dim=dim)
    widths = scaled(problem.model_name, width, [Width(32, dim), Width(18, dim)])
    return DeepLab(problem, PTLayers(init="fan_in"), widths, backbone, output_stride, multi_grid)


@register("segmentation", test_options=[{"backbone": "test_resnet", "width": 0.1}])
def deeplabv3plus(
    problem: Problem, backbone: str = "resnet101", width: float = 1.0, output_stride: int = 16, multi_grid: bool = True
) -> Segmenter:
    """DeepLabv3+, the CNN twin of pt_deeplabv3plus."""
    widths = scaled(problem.model_name, width, [Width(256), Width(48)])
    return DeepLab(problem, CNNLayers(), widths, backbone, output_stride, multi_grid)
