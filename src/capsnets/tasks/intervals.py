"""95% confidence intervals for any metric of a set of images, which may come in groups."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

_TAIL = 0.025
_MAX_LOG_FACTOR = 100.0  # keeps a bound finite, which JSON needs
_PRIOR_ERRORS = 0.25
"""The groups' sizes alone count for as much, in the variance, as this many groups that are wrong."""
_FEW_EVENTS = 3
_ROUNDING_VARIANCE = 1e-20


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
    """For a `fraction` of `size` independent trials.

    With up to three successes or failures the near end is Poisson's (Brown, Cai and DasGupta, 2001). Wilson's own
    would hold a fraction close to 0 or 1 as seldom as 84% of the time.
    """
    return _wilson_low(fraction, size), 1 - _wilson_low(1 - fraction, size)


def _wilson_low(fraction: float, size: float) -> float:
    from scipy.special import gammaincinv, ndtri  # slow to import

    if fraction <= 0:
        return 0.0
    extra = float(ndtri(_TAIL)) ** 2 / size
    half = math.sqrt(extra * (fraction * (1 - fraction) + extra / 4))
    low = fraction**2 / (fraction + extra / 2 + half)
    if round(fraction * size, 6) <= _FEW_EVENTS:
        return min(low, float(gammaincinv(fraction * size, 2 * _TAIL)) / size)
    return low


def student_quantile(count: float) -> float:
    """The half-width of a 95% interval, in standard errors, for a mean of `count` values."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(count - 1, 1 - _TAIL))


def _effective_size(estimate: Estimate, weights: np.ndarray | None, numbers: np.ndarray) -> float:
    """The number of independent trials whose fraction would vary as much. For a plain share of images it is theirs."""
    fraction, variance, parts = estimate
    spread = fraction * (1 - fraction)
    if weights is None or not weights.any():
        if min(spread, variance) < _ROUNDING_VARIANCE:
            return int(numbers.max()) + 1
        return spread / variance * (student_quantile(math.inf) / student_quantile(parts)) ** 2
    shares = np.bincount(numbers, weights) / weights.sum()
    group_share = float(shares @ shares)  # with equal groups, one over their number
    prior = _PRIOR_ERRORS * group_share
    size = (spread + prior) / (variance * (parts - 1) / parts + prior * group_share)
    # Where a few images weigh much, as those of a rare class do, the variance itself is unsure (Satterthwaite).
    degrees = group_share**2 / float((shares**4).sum())
    return size * (student_quantile(1 + int(np.count_nonzero(shares))) / student_quantile(1 + degrees)) ** 2


def _unbounded_interval(estimate: Estimate, least: float) -> list[float]:
    half = student_quantile(estimate.parts) * math.sqrt(estimate.variance)
    distance = estimate.value - least
    if not 0 < distance < math.inf:
        return [max(least, estimate.value - half), estimate.value + half]
    factor = math.exp(min(half / distance, _MAX_LOG_FACTOR))
    return [least + distance / factor, least + distance * factor]
