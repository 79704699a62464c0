import json
import math

import numpy as np
import pytest
import torch
from scipy import stats

from benchmarks.coverage import SCENARIOS, measure_coverage
from capsnets.tasks import Task, get_task
from capsnets.tasks.classification.metrics import classification_intervals, classification_statistic
from capsnets.tasks.intervals import Statistic, confidence_intervals, jackknife, number_groups, wilson_interval


def mean_of(values, **fields):
    return Statistic(lambda indices: {"mean": values[indices].mean()}, **fields)


def alone(count):
    return np.full(count, "")


def accuracy_interval(is_right, groups):
    labels = np.arange(len(is_right)) % 2
    return classification_intervals(np.eye(2)[np.where(is_right, labels, 1 - labels)], labels, groups)["accuracy"]


@pytest.mark.parametrize(("right", "count"), [(17, 26), (26, 26), (0, 5), (128, 156)])
def test_the_accuracy_of_independent_images_has_wilsons_interval(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert accuracy_interval(np.arange(count) < right, alone(count)) == pytest.approx(expected)


@pytest.mark.parametrize("count", [26, 156])
def test_every_true_accuracy_is_covered_up_to_the_last_mistake(count):
    low, high = np.array([wilson_interval(right / count, count) for right in range(count + 1)]).T
    truths = np.linspace(0.0005, 0.9995, 1000)[:, None]
    coverage = (stats.binom.pmf(np.arange(count + 1), count, truths) * ((low <= truths) & (truths <= high))).sum(1)
    assert coverage.min() > 0.92
    assert coverage.mean() == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("right", [8, 12])
def test_repeating_each_image_within_its_group_adds_no_certainty(right):
    is_right = np.arange(12) < right
    repeated = accuracy_interval(is_right.repeat(5), np.arange(12).repeat(5).astype(str))
    assert repeated == pytest.approx(accuracy_interval(is_right, alone(12)))


def test_the_variance_of_the_auc_is_delongs():
    random = np.random.default_rng(0)
    labels = (np.arange(200) < 50).astype(int)
    scores = (random.integers(0, 8, 200) + 2 * labels) / 10
    wins = (np.sign(scores[:50, None] - scores[50:]) + 1) / 2
    expected = wins.mean(1).var(ddof=1) / 50 + wins.mean(0).var(ddof=1) / 150
    statistic = classification_statistic(np.stack([1 - scores, scores], axis=1), labels)
    assert jackknife(statistic, alone(200))["auc"].variance == pytest.approx(expected, rel=0.02)


def test_an_unbounded_mean_has_students_interval_and_a_distance_stays_positive():
    values = np.random.default_rng(0).exponential(size=9) ** 3
    found = confidence_intervals(mean_of(values, ranges={"mean": (-math.inf, math.inf)}), alone(9))
    assert found["mean"] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    low, high = confidence_intervals(mean_of(values, ranges={"mean": (0, math.inf)}), alone(9))["mean"]
    assert found["mean"][0] < 0 < low < values.mean() < high


def test_many_groups_cost_a_fixed_number_of_calls():
    values = np.random.default_rng(0).random(5000)
    estimate = jackknife(mean_of(values), alone(5000))["mean"]
    assert (estimate.parts, estimate.variance) == (100, pytest.approx(values.var() / 5000, rel=0.35))


def test_images_without_a_group_are_alone_and_one_group_has_no_intervals():
    assert number_groups(np.array(["b", "", "a", "b", ""])).tolist() == [0, 1, 2, 0, 3]
    assert classification_intervals(np.eye(2), np.arange(2), np.array(["a", "a"])) == {}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 2, 3, 7])
@pytest.mark.parametrize("classes", ["ab", "abcd"])
def test_tiny_splits_give_plain_json_whose_intervals_hold_the_values(count, classes):
    for _ in range(10):
        batches = [(30 * torch.randn(count, len(classes)), torch.randint(len(classes), (count,)))]
        metrics = get_task("classification").measure(batches, tuple(classes), alone(count))
        assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics
        assert all(-1 <= low <= metrics[key] <= high <= 1 for key, (low, high) in metrics["intervals"].items())


def test_a_task_whose_batches_are_tensors_has_intervals_without_asking():
    class Means(Task):
        metrics = {"mean": "mean"}  # noqa: RUF012
        loss = evaluate_batch = postprocess = None

        def compute_metrics(self, batches, classes):
            return {"mean": torch.cat(batches).mean().item(), "count": len(torch.cat(batches))}

    values = 0.4 + torch.rand(60, dtype=torch.float64) / 5
    interval = Means().measure(list(values.split(16)), (), alone(60))["intervals"]["mean"]
    assert interval == pytest.approx(stats.ttest_1samp(values.numpy(), 0).confidence_interval(), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["26 images, 2 classes", "10 groups of about 8"])
def test_the_intervals_cover_the_truth(name):
    _, coverage = measure_coverage(SCENARIOS[name], 200)
    assert min(coverage.values()) >= 0.91  # 95%, less 2.5 standard errors
