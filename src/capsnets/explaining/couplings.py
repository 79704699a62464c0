"""How the parts are shared among the wholes."""

from collections.abc import Sequence

from PIL import Image
from torch import Tensor

from capsnets.explaining.sheets import heat, sheet
from capsnets.explaining.tracing import ClassRouting

MAX_CLASSES = 10


def draw(
    routings: list[ClassRouting], pictures: list[Image.Image], classes: Sequence[str], scores: Tensor
) -> list[Image.Image]:
    """A sheet for each image. A row is a class layer, and a picture is each position's coupling to one likely class.

    Children with no position are drawn as stripes, from the first at the top.
    """
    if not routings:
        return []
    sheets = []
    for index, picture in enumerate(pictures):
        shown = scores[index].argsort(descending=True)[:MAX_CLASSES].sort().values.tolist()
        rows = []
        for couplings in (routing.couplings[index] for routing in routings):
            has_positions = couplings.shape[:2] != (1, 1)
            planes = (couplings.mean(2) if has_positions else couplings[0].transpose(0, 1))[..., shown]
            planes = (planes - planes.min()) / (planes.max() - planes.min()).clamp(min=1e-12)
            ground = picture if has_positions else Image.new("RGB", picture.size)
            rows.append([picture, *(heat(plane, ground) for plane in planes.unbind(2))])
        sheets.append(
            sheet(rows, [routing.layer for routing in routings], ["image", *(classes[label] for label in shown)])
        )
    return sheets
