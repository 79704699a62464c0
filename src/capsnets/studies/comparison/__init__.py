"""Comparing trained runs on the same test images."""

import math
import os
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from capsnets.deploy.ensemble import find_folds
from capsnets.models import ModelSource
from capsnets.ops.checks import check_choice
from capsnets.settings import check_settings
from capsnets.studies.comparison.paired import holm, paired_differences
from capsnets.studies.comparison.results import Comparison, Score
from capsnets.studies.comparison.tested import Tested, measure_run, shared_groups
from capsnets.tasks.intervals import student_quantile


def compare(
    runs: Sequence[str | os.PathLike[str]],
    *,
    names: Sequence[str] | None = None,
    data: Any = None,
    split: str | None = None,
    group_column: str | None = None,
    models: Sequence[ModelSource | None] | None = None,
    device: str = "auto",
) -> Comparison:
    """Measure runs on the same images, and test each one's difference from the first.

    Args:
        runs: two or more runs, run folders, weights files or shipped models, of one task. The first is the baseline.
        names: one for each run, by default its folder's. Runs with one name are seeds of one model: their mean
            counts, and their spread widens its intervals.
        data: as `evaluate` takes it; by default each run's own.
        split: "test", or "out_of_fold", which is the default if all runs are cross-validations.
        group_column: as `train` takes it; by default as in training.
        models: for each run, your own network as `load` takes it, or `None`.
        device: "auto", "cpu", "cuda" or "cuda:1".
    """
    if isinstance(runs, str | os.PathLike) or len(runs) < 2:
        raise ValueError("A comparison takes a list of two or more runs.")
    names = _default_names(runs) if names is None else names
    models = [None] * len(runs) if models is None else models
    for argument, values in {"names": names, "models": models}.items():
        if isinstance(values, str) or len(values) != len(runs):
            raise ValueError(f"There are {len(runs)} runs, so {argument} must be a list of as many.")
    if len(set(names)) < 2:
        raise ValueError("Runs with one name are seeds of one model, so a comparison takes two or more names.")
    options = {} if group_column is None else {"group_column": group_column}
    check_settings(options)
    split = _choose_split(runs, split)

    tested = [
        measure_run(run, split == "out_of_fold", data, device, model, **options)
        for run, model in zip(runs, models, strict=True)
    ]
    groups = shared_groups(tested)
    by_name = defaultdict(list)
    for name, run in zip(names, tested, strict=True):
        by_name[name].append(run)
    titles = tested[0].task.metrics
    return Comparison(_score_all(by_name, groups, list(titles)), dict(titles), split, len(groups), len(set(groups)))


def _default_names(runs: Sequence[str | os.PathLike[str]]) -> list[str]:
    """The last part of each path or, where those are not all different, the whole."""
    paths = [Path(run).expanduser().resolve() for run in runs]
    if len(set(paths)) < len(paths):
        raise ValueError("A run is given twice.")
    names = [path.name for path in paths]
    return names if len(set(names)) == len(names) else [os.fspath(run) for run in runs]


def _choose_split(runs: Sequence[str | os.PathLike[str]], split: str | None) -> str:
    check_choice("compare", "split", split, (None, "test", "out_of_fold"))
    plain = [os.fspath(run) for run in runs if not find_folds(run)]
    if plain and split == "out_of_fold":
        raise ValueError(f"{plain[0]} is no cross-validation, so it has no out-of-fold predictions.")
    return split or ("test" if plain else "out_of_fold")


def _score_all(by_name: Mapping[str, list[Tested]], groups: np.ndarray, keys: list[str]) -> list[Score]:
    baseline, *others = by_name
    results = {name: [run.scores for run in runs] for name, runs in by_name.items()}
    differences = {name: paired_differences(results[baseline], results[name], groups, keys) for name in others}
    everything = np.arange(len(groups))
    values = {name: [run.statistic.compute(everything) for run in runs] for name, runs in results.items()}
    intervals = {name: _mean_intervals(runs, values[name], groups) for name, runs in by_name.items()}

    def score(key: str, name: str) -> Score:
        seeds = [metrics[key] or 0.0 for metrics in values[name]]
        deviation = statistics.stdev(seeds) if len(seeds) > 1 else None
        return Score(key, name, statistics.fmean(seeds), intervals[name].get(key), deviation)

    scores = []
    for key in keys:
        found = {name: differences[name][key] for name in others if key in differences[name]}
        if found:
            scores.append(score(key, baseline))
        for name, adjusted_p in zip(found, holm([difference.p for difference in found.values()]), strict=True):
            value, interval, p, test = found[name]
            scores.append(
                score(key, name)._replace(
                    difference=value, difference_interval=list(interval), p=p, adjusted_p=adjusted_p, test=test
                )
            )
    return scores


def _mean_intervals(
    runs: list[Tested], values: list[Mapping[str, float | None]], groups: np.ndarray
) -> dict[str, list[float]]:
    """The seeds' mean interval, with each side widened by the uncertainty of their mean (Zou and Donner, 2008)."""
    by_seed = [run.intervals(groups) for run in runs]
    if len(runs) == 1:
        return by_seed[0]
    intervals = {}
    for key in (key for key in runs[0].task.metrics if all(key in found for found in by_seed)):
        scores = [metrics[key] or 0.0 for metrics in values]
        mean = statistics.fmean(scores)
        of_seeds = student_quantile(len(runs)) * statistics.stdev(scores) / math.sqrt(len(runs))
        low, high = np.mean([found[key] for found in by_seed], axis=0)
        intervals[key] = [
            max(0.0, mean - math.hypot(mean - low, of_seeds)),
            min(1.0, mean + math.hypot(high - mean, of_seeds)),
        ]
    return intervals
