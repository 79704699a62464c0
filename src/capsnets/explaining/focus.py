"""Where each layer's capsules are long (PT-CapsNet's Figure 2)."""

from itertools import groupby

import torch
from PIL import Image

from capsnets.explaining.sheets import heat, sheet
from capsnets.explaining.tracing import CapsuleMap

MAX_LAYERS, MAX_TYPES = 8, 8


def draw(maps: list[CapsuleMap], pictures: list[Image.Image]) -> list[Image.Image]:
    """A sheet for each image. A row is a layer: all its types together, then those that vary most over the image."""
    distinct = [list(alike)[-1] for _, alike in groupby(maps, lambda own: (own.dim, own.lengths.shape))]
    places = torch.linspace(0, len(distinct) - 1, min(len(distinct), MAX_LAYERS)).round().int().tolist()
    shown = [distinct[place] for place in places]
    titles = [
        f"{own.layer}\n{own.lengths.shape[1]} x {own.dim}, {'x'.join(map(str, own.lengths.shape[2:]))}" for own in shown
    ]
    sheets = []
    for index, picture in enumerate(pictures if shown else ()):
        rows = []
        for lengths in (own.lengths[index] for own in shown):
            types = lengths.std((1, 2)).argsort(descending=True)[:MAX_TYPES]
            planes = [plane - plane.min() for plane in (lengths.mean(0), *lengths[types])]
            rows.append([picture, *(heat(plane / plane.max().clamp(min=1e-12), picture) for plane in planes)])
        sheets.append(sheet(rows, titles, ["image", "all types"]))
    return sheets
