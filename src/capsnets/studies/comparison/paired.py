"""Paired tests of the difference between two models' scores on the same images, which may come in groups."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from capsnets.tasks.intervals import Estimate, Statistic, jackknife, number_groups

MCNEMAR, SIGN_FLIP, JACKKNIFE = "mcnemar", "sign_flip", "jackknife"


class Scores(NamedTuple):
    """One run's results. All runs of a comparison have the images in one order."""

    statistic: Statistic
    hits: Mapping[str, np.ndarray]
    """For each metric that is the share of the images that are right, which those are: bool `[images]`."""
    counting_metrics: Collection[str]
    """As the task has them."""


class Difference(NamedTuple):
    """A model's score less the baseline's."""

    value: float
    interval: tuple[float, float]
    """At 95%."""
    p: float
    """Two-sided."""
    test: str
    """One of "mcnemar", "sign_flip" and "jackknife"."""


def paired_differences(
    baseline: Sequence[Scores], model: Sequence[Scores], groups: np.ndarray, keys: Sequence[str]
) -> dict[str, Difference]:
    """The difference in each of the fractions `keys` that all runs have.

    Args:
        baseline: one run or, like `model`, several that differ in their seed. Their mean then counts.
        groups: each image's group `[images]`, as `number_groups` takes them. There are at least two.
    """
    numbers = number_groups(groups)

    def values_on(indices: np.ndarray) -> list[np.ndarray]:
        """For each side `[keys, runs]`, with NaN where undefined."""
        sides = ([run.statistic.compute(indices) for run in side] for side in (baseline, model))
        return [np.array([[metrics.get(key) for metrics in side] for key in keys], float) for side in sides]

    def differences_on(indices: np.ndarray) -> dict[str, float | None]:
        first, second = values_on(indices)
        gaps = (second.mean(1) - first.mean(1)).tolist()
        return {key: None if math.isnan(gap) else gap for key, gap in zip(keys, gaps, strict=True)}

    statistic = baseline[0].statistic
    values = values_on(np.arange(len(groups)))
    differences = {}
    for key, estimate in jackknife(Statistic(differences_on, max_parts=statistic.max_parts), groups).items():
        if (weights := statistic.weights.get(key)) is not None:
            # Two models may differ on few images by luck. A count gets the variance of one more that favours each,
            # as in Bonett's and Price's interval, and any other metric at least that of one.
            of_one_image = float(np.square(weights / weights.sum()).sum()) ** 2
            is_count = key in baseline[0].counting_metrics
            variance = estimate.variance + 2 * of_one_image if is_count else max(estimate.variance, of_one_image)
            estimate = estimate._replace(variance=variance)
        difference = _students_test(estimate, [side[keys.index(key)] for side in values])
        if len(baseline) == len(model) == 1 and key in baseline[0].hits:
            gains = np.bincount(numbers, model[0].hits[key].astype(int) - baseline[0].hits[key])
            test = MCNEMAR if len(gains) == len(groups) else SIGN_FLIP
            difference = difference._replace(p=sign_flip_test(gains), test=test)
        differences[key] = difference
    return differences


def _students_test(estimate: Estimate, seeds: list[np.ndarray]) -> Difference:
    """Adds the variance between each side's `seeds`, with Welch's and Satterthwaite's degrees of freedom."""
    from scipy.special import stdtr, stdtrit

    terms = [(max(estimate.variance, 1e-24), estimate.parts - 1)]
    terms += [(float(values.var(ddof=1)) / len(values), len(values) - 1) for values in seeds if len(values) > 1]
    variance = sum(term for term, _ in terms)
    freedom = variance**2 / sum(term**2 / count for term, count in terms)
    half = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    p = 2 * float(stdtr(freedom, -abs(estimate.value) / math.sqrt(variance)))
    all_agree = 2.0 ** (1 - estimate.parts)  # the chance that all groups favour one model, however they vary
    interval = (max(-1.0, estimate.value - half), min(1.0, estimate.value + half))
    return Difference(estimate.value, interval, max(p, all_agree), JACKKNIFE)


def sign_flip_test(gains: np.ndarray) -> float:
    """The exact chance that random signs give the whole numbers `gains` `[groups]` a sum as far from 0 as theirs.

    A gain is how many more of a group's images one model gets right. With one image a group, this is McNemar's test.
    """
    sizes = np.abs(gains[gains != 0]).astype(int)
    smaller_side = (sizes.sum() - abs(int(gains.sum()))) // 2
    chances = np.zeros(smaller_side + 1)  # of each sum of the sizes that fall on one side
    chances[0] = 1
    for size in sizes.tolist():
        chances[size:] += chances[:-size]
        chances /= 2
    return min(1.0, 2 * float(chances.sum()))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values, so that the chance that any of them is below a level by luck is at most that level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()
