"""Arithmetic for metrics that may be undefined, such as the recall of a class that has no images."""

from collections.abc import Sequence


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def mean_of(values: Sequence[float | None]) -> float | None:
    """The mean of those that are defined."""
    defined = [value for value in values if value is not None]
    return ratio(sum(defined), len(defined))
