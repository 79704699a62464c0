"""How often the 95% intervals for tags hold the truth, on simulated test sets: `python -m benchmarks.tag_coverage`."""

import argparse
from typing import NamedTuple

import numpy as np

from capsnets.tasks.intervals import confidence_intervals
from capsnets.tasks.multilabel.metrics import TagScores

_POPULATION_GROUPS = 200_000


class Scenario(NamedTuple):
    groups: int
    shares: tuple[float, ...]
    """Of the images that have each tag. The last tag's own intervals are counted too."""
    separation: float
    """By how many deviations of the noise a tag raises its score."""
    group_size: int = 1
    """The mean. A group's images have the same tags, and share half of their noise's variance."""


SCENARIOS = {
    "30 images, 3 tags": Scenario(30, (0.5, 0.4, 0.3), 1.5),
    "200 images, 5 tags": Scenario(200, (0.3, 0.3, 0.25, 0.2, 0.2), 2.5),
    "200 images, 6 uneven tags": Scenario(200, (0.5, 0.2, 0.1, 0.1, 0.05, 0.03), 1.5),
    "40 groups of about 5": Scenario(40, (0.5, 0.4, 0.3), 1.5, 5),
}


def draw(scenario: Scenario, random: np.random.Generator) -> tuple[TagScores, np.ndarray]:
    """A test set's scores and its images' groups."""
    count, tags = scenario.groups, len(scenario.shares)
    groups = np.arange(count).repeat(1 + random.poisson(scenario.group_size - 1, count))
    marks = (random.random((count, tags)) < scenario.shares)[groups]
    noise = (random.normal(size=(count, tags))[groups] + random.normal(size=marks.shape)) / 2**0.5
    scores = noise + scenario.separation * marks
    return TagScores(scores, marks, scores >= 0.7 * scenario.separation), groups.astype(str)


def measure_coverage(scenario: Scenario, trials: int) -> dict[str, float]:
    """For each metric, the share of its intervals that hold its true value."""
    random = np.random.default_rng(0)
    population, _ = draw(scenario._replace(groups=_POPULATION_GROUPS, group_size=1), random)
    truth = population.metrics(list(map(str, range(len(scenario.shares)))))
    truth |= {f"one tag's {key}": value for key, value in [*truth["per_class"].values()][-1].items()}
    holds: dict[str, list[bool]] = {}
    for _ in range(trials):
        scores, groups = draw(scenario, random)
        intervals = confidence_intervals(scores.statistic(), groups)
        intervals |= {f"one tag's {key}": bounds for key, bounds in scores.tag_intervals(groups)[-1].items()}
        for key, (low, high) in intervals.items():
            holds.setdefault(key, []).append(low <= truth[key] <= high)
    return {key: float(np.mean(results)) for key, results in holds.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    trials = parser.parse_args().trials
    for name, scenario in SCENARIOS.items():
        print(f"{name}:", ", ".join(f"{key} {share:.1%}" for key, share in measure_coverage(scenario, trials).items()))
