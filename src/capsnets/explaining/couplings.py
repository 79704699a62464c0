"""How the parts are shared among the wholes."""

from collections.abc import Sequence

from PIL import Image
from torch import Tensor

from capsnets.explaining.sheets import heat, sheet
from capsnets.explaining.tracing import Routing

MAX_CLASSES = 10


def draw(
    routings: list[Routing], pictures: list[Image.Image], classes: Sequence[str], scores: Tensor
) -> list[Image.Image]:
    """A sheet for each image. A row is a class layer, and a picture is each place's coupling to one likely class.

    Children with no place are drawn as stripes, from the first at the top.
    """
    sheets = []
    for index, picture in enumerate(pictures if routings else ()):
        shown = scores[index].argsort(descending=True)[:MAX_CLASSES].sort().values.tolist()
        rows = []
        for couplings in (own.couplings[index] for own in routings):
            is_placed = couplings.shape[:2] != (1, 1)
            planes = (couplings.mean(2) if is_placed else couplings[0].transpose(0, 1))[..., shown]
            planes = (planes - planes.min()) / (planes.max() - planes.min()).clamp(min=1e-12)
            ground = picture if is_placed else Image.new("RGB", picture.size)
            rows.append([picture, *(heat(plane, ground) for plane in planes.unbind(2))])
        sheets.append(sheet(rows, [own.layer for own in routings], ["image", *(classes[place] for place in shown)]))
    return sheets
