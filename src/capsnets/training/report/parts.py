"""What the tasks' parts of the report are made of."""

import base64
import io
from typing import Any, NamedTuple

from PIL import Image

from capsnets.data.splits import Split
from capsnets.deploy.predictor import Predictor
from capsnets.tasks.drawing import as_picture

PICTURE_SIDE = 420


class Tested(NamedTuple):
    """The chosen model on the test split."""

    predictor: Predictor
    split: Split
    findings: list[Any]

    def original(self, place: int) -> Any:
        return self.split.originals[int(self.split.rows[place])]

    def picture(self, place: int) -> Image.Image:
        """At most `PICTURE_SIDE` a side."""
        picture = as_picture(self.predictor.preprocessing.image_format.to_levels(self.original(place), "A test image"))
        picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
        return picture


class Part(NamedTuple):
    table: list[tuple[Any, ...]]
    """A header, and a row for each test image."""
    values: dict[str, Any]
    """For the task's page."""


def picture_address(picture: Image.Image, kind: str = "jpeg") -> str:
    picture.save(content := io.BytesIO(), kind, quality=85)
    return _address(f"image/{kind}", content.getvalue())


def figure_address(figure: Any) -> str:
    figure.savefig(content := io.BytesIO(), format="svg")
    return _address("image/svg+xml", content.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
