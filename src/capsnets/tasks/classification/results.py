"""A classifier's answer for one image."""

from typing import NamedTuple


class Prediction(NamedTuple):
    path: str | None
    """`None` for an image that was not given as a file."""
    label: str
    score: float
    """The softmax probability of `label`."""
