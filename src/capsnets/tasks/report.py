"""What a task is given for its part of a run's report, and what it returns."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from capsnets.data.images.image_format import ImageFormat
from capsnets.data.splits import Split
from capsnets.tasks.drawing import as_picture

PICTURE_SIDE = 420


class ReportInputs(NamedTuple):
    """The chosen model on the test split."""

    split: Split
    batches: list[Any]
    """The results of `Task.evaluate_batch`."""
    classes: tuple[str, ...]
    image_format: ImageFormat
    predict: Callable[[list[Any]], list[Any]]
    """From images to the model's results."""

    def original(self, index: int) -> Any:
        """An image of the split, before it was resized."""
        return self.split.originals[int(self.split.rows[index])]

    def picture(self, index: int) -> Image.Image:
        """An image of the split, at most `PICTURE_SIDE` a side."""
        picture = as_picture(self.image_format.to_levels(self.original(index), "A test image"))
        picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
        return picture


class ReportSection(NamedTuple):
    table: Iterable[Sequence[Any]]
    """For `test_predictions.csv`: a header that starts with "image", and a row for each test image, in order."""
    values: dict[str, Any]
    """The variables of the task's `pages/report.html`."""


def worst_and_best_cases(
    inputs: ReportInputs,
    scores: np.ndarray,
    is_worth_showing: np.ndarray,
    count: int,
    draw_pair: Callable[[ReportInputs, int], list[str]],
) -> dict[str, list[tuple[Any, ...]]]:
    """The variable `cases` of `cases.html`.

    Args:
        scores: `[images]`.
        is_worth_showing: `[images]`, whether an image may be among the best.
        count: of each kind, at most.
        draw_pair: from an image's index to the URLs of its pictures, with the truth and with the prediction.
    """
    order = np.argsort(scores, kind="stable").tolist()
    origins = inputs.split.origins()
    worst = order[: min(count, (len(order) + 1) // 2)]
    best = [index for index in reversed(order) if is_worth_showing[index] and index not in worst][:count]
    return {
        title: [(*draw_pair(inputs, index), origins[index], scores[index]) for index in indices]
        for title, indices in (("Worst", worst), ("Best", best))
    }
