"""A classifier's metrics and calibration, against other libraries'."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from sklearn import metrics as sklearn
from torchmetrics.functional.classification import multiclass_calibration_error

from capsnets.tasks.classification.calibration import fit_temperature, to_probabilities
from capsnets.tasks.classification.metrics import classification_statistic, probability_metrics
from capsnets.tasks.ranking import roc_curve


def random_case(seed):
    """Few distinct scores, so that many tie, and often a class that is absent or never predicted."""
    random = np.random.default_rng(seed)
    count, classes = random.integers(1, 40), random.integers(2, 6)
    labels = random.choice(classes, count, p=random.dirichlet(np.ones(classes)))
    votes = 1.37 ** (random.integers(0, 3, (count, classes)) + 2 * np.eye(classes)[labels] * random.integers(2))
    votes[:, random.integers(classes)] *= random.choice([1, 1e-3])
    return votes / np.sort(votes).sum(1, keepdims=True), labels, list("abcde"[:classes])


def same(actual, expected):
    return actual is None if math.isnan(expected) else actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.filterwarnings("ignore:::sklearn")
@pytest.mark.parametrize("seed", range(30))
def test_metrics_equal_those_of_other_libraries(seed):
    probabilities, labels, classes = random_case(seed)
    predicted, every = probabilities.argmax(1), range(len(classes))
    metrics = probability_metrics(probabilities, labels, classes)

    precision, recall, f1, _ = sklearn.precision_recall_fscore_support(
        labels, predicted, labels=every, zero_division=np.nan
    )
    specificity = np.array([sklearn.recall_score(labels != k, predicted != k, zero_division=np.nan) for k in every])
    auc = np.array([sklearn.roc_auc_score(labels == k, probabilities[:, k]) for k in every])
    columns = {"precision": precision, "recall": recall, "f1": f1, "specificity": specificity, "auc": auc}
    for key, column in columns.items():
        assert all(map(same, (metrics["per_class"][name][key] for name in classes), column)), key

    judged = [1] if len(classes) == 2 else np.union1d(labels, predicted)
    expected = {
        "accuracy": sklearn.accuracy_score(labels, predicted),
        "balanced_accuracy": sklearn.balanced_accuracy_score(labels, predicted),
        "f1": sklearn.f1_score(labels, predicted, average="macro"),
        "kappa": sklearn.cohen_kappa_score(labels, predicted),
        "ece": multiclass_calibration_error(torch.tensor(probabilities), torch.tensor(labels), len(classes)).item(),
    }
    for key, column in {"auc": auc, "sensitivity": recall[judged], "specificity": specificity[judged]}.items():
        expected[key] = np.nanmean(column) if np.isfinite(column).any() else math.nan
    assert {key: metrics[key] for key in expected if not same(metrics[key], expected[key])} == {}
    assert metrics["positive_class"] == ("b" if len(classes) == 2 else None)
    whole = classification_statistic(probabilities, labels).compute(np.arange(len(labels)))
    assert all(same(value, expected[key]) for key, value in whole.items())


@pytest.mark.parametrize("seed", range(5))
def test_the_roc_curve_has_the_corners_of_scikit_learns(seed):
    random = np.random.default_rng(seed)
    scores, is_positive = random.integers(0, 12, 30), random.permutation(30) < 9
    ours = np.stack(roc_curve(scores, is_positive))
    theirs = np.stack(sklearn.roc_curve(is_positive, scores, drop_intermediate=False)[:2])
    assert {*map(tuple, ours.T.round(9))} <= {*map(tuple, theirs.T.round(9))}
    assert sklearn.auc(*ours) == pytest.approx(sklearn.auc(*theirs))


def test_confident_images_do_not_tie():
    logits = torch.tensor([[0.0, 20.0], [0.0, 25.0], [90.0, 0.0], [80.0, 0.0]])
    assert probability_metrics(to_probabilities(logits, 1.0), np.array([0, 1, 0, 1]), "ab")["auc"] == 0.75


@pytest.mark.parametrize("scale", [0.2, 1.0, 5.0])
def test_a_large_split_gets_the_likeliest_temperature(scale):
    logits = 2 * torch.randn(4000, 5)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    best = minimize_scalar(
        lambda temperature: torch.nn.functional.cross_entropy(scale * logits.double() / temperature, labels).item(),
        bounds=(0.05, 20),
    )
    assert fit_temperature(scale * logits, labels) == pytest.approx(best.x, rel=0.01)
    assert best.x == pytest.approx(scale, rel=0.1)


@pytest.mark.parametrize("count", [1, 4, 30, 1000])
@pytest.mark.parametrize("margin", [1.0, 30.0])
def test_a_split_without_mistakes_gives_no_more_confidence_than_its_size_supports(count, margin):
    labels = torch.arange(count) % 2
    logits = margin * torch.eye(2)[labels]
    confidence = to_probabilities(logits, fit_temperature(logits, labels)).max()
    by_succession = (count + 1) / (count + 2)  # Laplace's rule
    assert abs(confidence - by_succession) < 1 / (count + 2)


def test_a_useless_model_keeps_its_labels_and_loses_its_confidence():
    logits = torch.randn(200, 3)
    probabilities = to_probabilities(logits, fit_temperature(logits, logits.argmin(1)))
    assert probabilities.argmax(1).tolist() == logits.argmax(1).tolist()
    assert probabilities.max() < 0.36
    assert fit_temperature(torch.zeros(5, 3), torch.zeros(5, dtype=torch.long)) == 1
