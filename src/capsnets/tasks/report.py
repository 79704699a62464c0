"""What the tasks' parts of the report are made of."""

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
