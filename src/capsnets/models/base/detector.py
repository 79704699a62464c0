"""What a detector with anchors has, whatever makes its maps: the grids, and how a cell's numbers become a box."""

import math
from typing import NoReturn

import torch
from torch import Tensor, nn

from capsnets.models.base.network import Network, Problem
from capsnets.ops.precision import widened

STRIDES = (8, 16, 32)
_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
ANCHORS_PER_CELL = len(_ANCHORS[0])


class Detector(Network):
    """Maps images `[batch, in_channels, H, W]` to `[batch, candidates, 5 + num_classes]`.

    A candidate is its box's centre x and y, width and height in pixels, its objectness logit, and its class logits.
    Candidates run by level, row, column and anchor.

    Args:
        problem: what it is built for.
        features: from images to a map for each of `STRIDES`.
        heads: for each map, to `[batch, anchors, 5 + num_classes, H', W']`.

    Attributes:
        anchors: `[levels, anchors, 2]`, widths and heights in pixels.
    """

    task = "detection"
    default_classes = 20  # the paper's VOC network
    default_side = 640

    def __init__(self, problem: Problem, features: nn.Module, heads: list[nn.Module]) -> None:
        super().__init__(problem)
        self.features = features
        self.heads = nn.ModuleList(heads)
        self.anchors = nn.Buffer(torch.tensor(_ANCHORS, dtype=torch.get_default_dtype()))

    @classmethod
    def wrap(cls, problem: Problem, module: nn.Module) -> NoReturn:
        raise ValueError(
            f"{problem.model_name} must be a capsnets.models.Detector, which has the anchors, "
            f"but is a {type(module).__name__}. Give it its features and heads."
        )

    def forward(self, images: Tensor) -> Tensor:
        self.check_images(images)
        levels = zip(self.heads, self.features(images), self.anchors, STRIDES, strict=True)
        return torch.cat([_decode(head(features), anchors, stride) for head, features, anchors, stride in levels], 1)

    def output_layers(self) -> list[nn.Module]:
        return list(self.heads)


def grid_sizes(height: int, width: int) -> list[tuple[int, int]]:
    """Each level's rows and columns, for images of this size."""
    return [(math.ceil(height / stride), math.ceil(width / stride)) for stride in STRIDES]


def _decode(raw: Tensor, anchors: Tensor, stride: int) -> Tensor:
    raw = widened(raw).permute(0, 3, 4, 1, 2)  # half precision cannot tell pixels apart
    rows, columns = (torch.arange(side, device=raw.device) for side in raw.shape[1:3])
    cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2).unsqueeze(2)
    boxes, logits = raw.split([4, raw.shape[4] - 4], dim=4)
    offsets, scales = (2 * boxes.contiguous().sigmoid()).chunk(2, dim=4)
    return torch.cat([(offsets - 0.5 + cells) * stride, scales.square() * anchors, logits], dim=4).flatten(1, 3)
