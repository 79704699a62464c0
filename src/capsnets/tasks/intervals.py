"""95% confidence intervals for any metric of a set of images, which may come in groups."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

_TAIL = 0.025
_PRIOR_ERRORS = 1.0


class Statistic(NamedTuple):
    """Metrics that can be computed again on a part of the images."""

    compute: Callable[[np.ndarray], Mapping[str, float | None]]
    """From ascending image indices `[count]` to those images' metrics, with `None` for any that is undefined."""
    weights: Mapping[str, np.ndarray] = {}
    """For a metric that counts successes, how much each image `[images]` weighs in it, on any scale. A few images
    can all be right by luck, which resampling them cannot show. With weights, the interval allows for that."""
    ranges: Mapping[str, tuple[float, float]] = {}
    """The least and the greatest value of each metric that is no fraction. Either may be infinite."""
    max_parts: int = 100
    """`compute` is called once for each group, but at most this often."""


class Estimate(NamedTuple):
    value: float
    variance: float
    parts: int
    """How many parts were left out in turn. The variance has one degree of freedom less."""


def number_groups(groups: np.ndarray) -> np.ndarray:
    """From names `[images]` to numbers from 0, in the order of appearance. An image with an empty name is alone."""
    _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return np.unique(np.where(groups == "", np.arange(len(groups)), firsts[inverse]), return_inverse=True)[1]


def jackknife(statistic: Statistic, groups: np.ndarray) -> dict[str, Estimate]:
    """Each defined metric with its variance, from leaving out each group in turn.

    More than `max_parts` groups are dealt into that many parts, in the same way at every call.

    Args:
        groups: each image's group `[images]`, as `number_groups` takes them.
    """
    numbers = number_groups(groups)
    count = min(int(numbers.max()) + 1, statistic.max_parts)
    if count < 2:
        return {}
    parts = np.random.RandomState(0).permutation(numbers.max() + 1)[numbers] % count
    replicates = [statistic.compute(np.flatnonzero(parts != part)) for part in range(count)]
    estimates = {}
    for key, value in statistic.compute(np.arange(len(groups))).items():
        values = np.array([replicate.get(key) for replicate in replicates], float)
        values = values[np.isfinite(values)]
        if value is not None and len(values):
            estimates[key] = Estimate(float(value), float(values.var() * (count - 1)), count)
    return estimates


def confidence_intervals(statistic: Statistic, groups: np.ndarray) -> dict[str, list[float]]:
    """`[low, high]` at 95% for each metric that is defined. A single group gives none.

    A bounded metric gets Wilson's interval, for as many independent images as would give its jackknife variance
    (Korn and Graubard, 1998). Any other gets Student's, on a logarithmic scale if it has a least value.

    Args:
        groups: each image's group `[images]`, as `number_groups` takes them.
    """
    numbers = number_groups(groups)
    intervals = {}
    for key, estimate in jackknife(statistic, groups).items():
        least, greatest = statistic.ranges.get(key, (0.0, 1.0))
        if math.isinf(span := greatest - least):
            intervals[key] = _unbounded_interval(estimate, least)
            continue
        fraction = min(max((estimate.value - least) / span, 0.0), 1.0)
        scaled = Estimate(fraction, estimate.variance / span**2, estimate.parts)
        size = _effective_size(scaled, statistic.weights.get(key), numbers)
        low, high = (least + span * bound for bound in wilson_interval(fraction, size))
        intervals[key] = [min(low, estimate.value), max(high, estimate.value)]
    return intervals


def wilson_interval(fraction: float, size: float) -> tuple[float, float]:
    """For a `fraction` of `size` independent trials."""
    from scipy.special import ndtri

    extra = float(ndtri(_TAIL)) ** 2 / size
    half = math.sqrt(extra * (fraction * (1 - fraction) + extra / 4))
    return max(0.0, (fraction + extra / 2 - half) / (1 + extra)), min(1.0, (fraction + extra / 2 + half) / (1 + extra))


def student_quantile(count: int) -> float:
    """The half-width of a 95% interval, in standard errors, for a mean of `count` values."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 1 - _TAIL))


def _effective_size(estimate: Estimate, weights: np.ndarray | None, numbers: np.ndarray) -> float:
    fraction, variance, parts = estimate
    spread = fraction * (1 - fraction)
    if weights is None:
        return spread / variance * (1.96 / student_quantile(parts)) ** 2 if variance > 1e-18 < spread else parts
    shares = np.bincount(numbers, weights) / weights.sum()
    least = 1 / float(shares @ shares)
    return (spread + _PRIOR_ERRORS / least) / (variance * (parts - 1) / parts + _PRIOR_ERRORS / least**2)


def _unbounded_interval(estimate: Estimate, least: float) -> list[float]:
    half = student_quantile(estimate.parts) * math.sqrt(estimate.variance)
    distance = estimate.value - least
    if not 0 < distance < math.inf:
        return [max(least, estimate.value - half), estimate.value + half]
    factor = math.exp(half / distance)
    return [least + distance / factor, least + distance * factor]
