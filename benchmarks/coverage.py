"""How often a classifier's 95% intervals hold the truth, on simulated test sets: `python -m benchmarks.coverage`."""

import argparse
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from capsnets.tasks.classification.metrics import classification_intervals, probability_metrics

KEYS = ("accuracy", "balanced_accuracy", "auc", "f1", "sensitivity", "specificity", "kappa", "ece")
_POPULATION_GROUPS = 200_000


class Scenario(NamedTuple):
    groups: int
    shares: tuple[float, ...]
    """Of the classes."""
    separation: float
    """By how many deviations of the noise the true class's logit leads."""
    group_size: int = 1
    """The mean. A group's images have one class, and share half of their noise's variance."""
    sharpness: float = 1.0
    """1 is calibrated, and more is overconfident."""


_HAM10000 = (0.67, 0.11, 0.11, 0.05, 0.033, 0.015, 0.012)
SCENARIOS = {
    "26 images, 2 classes": Scenario(26, (0.5, 0.5), 0.6),
    "26 images, 3 classes": Scenario(26, (0.5, 0.3, 0.2), 1.5),
    "26 images, nearly all right": Scenario(26, (0.5, 0.5), 2.8),
    "156 images, overconfident": Scenario(156, (0.27, 0.73), 1.2, sharpness=2.0),
    "156 images, nearly all right": Scenario(156, (0.27, 0.73), 3.2),
    "300 images, 7 uneven classes": Scenario(300, _HAM10000, 1.6),
    "10 groups of about 8": Scenario(10, (0.5, 0.5), 1.2, 8),
    "40 groups of about 5": Scenario(40, (0.5, 0.3, 0.2), 1.5, 5),
    "40 groups, nearly all right": Scenario(40, (0.5, 0.5), 3.0, 5),
}


def draw(scenario: Scenario, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A test set's probabilities `[images, classes]`, labels `[images]` and groups `[images]`."""
    count, classes = scenario.groups, len(scenario.shares)
    groups = np.arange(count).repeat(1 + random.poisson(scenario.group_size - 1, count))
    labels = random.choice(classes, count, p=scenario.shares)[groups]
    noise = (random.normal(size=(count, classes))[groups] + random.normal(size=(len(groups), classes))) / 2**0.5
    logits = scenario.separation * (noise + scenario.separation * np.eye(classes)[labels]) + np.log(scenario.shares)
    return softmax(scenario.sharpness * logits, axis=1), labels, groups.astype(str)


def measure_coverage(scenario: Scenario, trials: int) -> tuple[float, dict[str, float]]:
    """The true accuracy, and for each metric the share of its intervals that hold its true value."""
    random = np.random.default_rng(0)
    probabilities, labels, _ = draw(scenario._replace(groups=_POPULATION_GROUPS, group_size=1), random)
    truth = probability_metrics(probabilities, labels, list(map(str, range(len(scenario.shares)))))
    found = [classification_intervals(*draw(scenario, random)) for _ in range(trials)]
    bounds = {key: np.array([intervals[key] for intervals in found if key in intervals]).T for key in KEYS}
    coverage = {key: float(np.mean((low <= truth[key]) & (truth[key] <= high))) for key, (low, high) in bounds.items()}
    return truth["accuracy"], coverage


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("| Test set | True accuracy |", " | ".join(KEYS), "|")
    for name, scenario in SCENARIOS.items():
        accuracy, coverage = measure_coverage(scenario, trials)
        print(f"| {name} | {accuracy:.1%} |", " | ".join(f"{100 * share:.1f}" for share in coverage.values()), "|")
