"""Where each layer's capsules are long (PT-CapsNet's Figure 2)."""

from itertools import groupby

import torch
from PIL import Image

from capsnets.explaining.sheets import heat, sheet
from capsnets.explaining.tracing import CapsuleMap

MAX_LAYERS, MAX_TYPES = 8, 8


def draw(maps: list[CapsuleMap], pictures: list[Image.Image]) -> list[Image.Image]:
    """A sheet for each image. A row is a layer: all its types together, then those that vary most over the image."""
    by_shape = groupby(maps, lambda capsule_map: (capsule_map.dim, capsule_map.lengths.shape))
    distinct = [list(alike)[-1] for _, alike in by_shape]
    if not distinct:
        return []
    indices = torch.linspace(0, len(distinct) - 1, min(len(distinct), MAX_LAYERS)).round().int().tolist()
    shown = [distinct[index] for index in indices]
    titles = [
        f"{layer}\n{lengths.shape[1]} x {dim}, {'x'.join(map(str, lengths.shape[2:]))}" for layer, dim, lengths in shown
    ]
    sheets = []
    for index, picture in enumerate(pictures):
        rows = []
        for lengths in (capsule_map.lengths[index] for capsule_map in shown):
            types = lengths.std((1, 2)).argsort(descending=True)[:MAX_TYPES]
            planes = [plane - plane.min() for plane in (lengths.mean(0), *lengths[types])]
            rows.append([picture, *(heat(plane / plane.max().clamp(min=1e-12), picture) for plane in planes)])
        sheets.append(sheet(rows, titles, ["image", "all types"]))
    return sheets
