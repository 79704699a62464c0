"""How often `compare` finds a difference between two simulated classifiers that are equally good."""

import argparse
from typing import NamedTuple

import numpy as np
import torch

from capsnets.studies.comparison.paired import Scores, paired_differences
from capsnets.tasks import get_task

TASK = get_task("classification")


class Case(NamedTuple):
    images: int
    positive_share: float = 0.3
    group_size: int = 1
    """Each model has its own luck with each group."""
    seeds: int = 1
    seed_deviation: float = 0.0
    counts_groups: bool = True


CASES = {
    "26 images": Case(26),
    "150 images": Case(150),
    "150 images, 5% of them positive": Case(150, 0.05),
    "30 groups of 10": Case(300, group_size=10),
    "8 groups of 20": Case(160, group_size=20),
    "30 groups of 10, taken as independent": Case(300, group_size=10, counts_groups=False),
    "100 images, 2 seeds that differ": Case(100, seeds=2, seed_deviation=0.5),
    "100 images, 1 seed of those": Case(100, seed_deviation=0.5),
}


def trial(case: Case, generator: np.random.Generator) -> list[bool]:
    """For each metric, whether p is below 0.05; and then, for each, whether the interval holds 0."""
    labels = generator.permutation(np.arange(case.images) < round(case.positive_share * case.images)).astype(int)
    groups = np.arange(case.images) // case.group_size
    shared = generator.normal(size=case.images)

    def run(luck: np.ndarray, confidence: float) -> Scores:
        skill = 1.2 + luck + case.seed_deviation * generator.normal()
        margins = confidence * ((2 * labels - 1) * skill + shared + 0.7 * generator.normal(size=case.images))
        batches = [(torch.from_numpy(np.stack([0 * margins, margins], 1)), torch.from_numpy(labels))]
        statistic = TASK.statistic(batches, ("no", "yes"))
        assert statistic is not None
        return Scores(statistic, TASK.hits(batches), TASK.counting_metrics)

    def model(confidence: float) -> list[Scores]:
        luck = generator.normal(size=case.images)[groups] * (case.group_size > 1)
        return [run(luck, confidence) for _ in range(case.seeds)]

    names = groups.astype(str) if case.counts_groups else np.full(case.images, "")
    found = paired_differences(model(1), model(3), names, list(TASK.metrics)).values()
    return [each.p < 0.05 for each in found] + [each.interval[0] <= 0 <= each.interval[1] for each in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print(f"For {', '.join(TASK.metrics.values())}: % with p < 0.05 | % of intervals that hold 0")
    for name, case in CASES.items():
        generator = np.random.default_rng(0)
        shares = 100 * np.mean([trial(case, generator) for _ in range(trials)], axis=0).reshape(2, -1)
        print(f"{name:40}", " | ".join(" ".join(f"{share:5.1f}" for share in row) for row in shares), flush=True)


if __name__ == "__main__":
    main()
