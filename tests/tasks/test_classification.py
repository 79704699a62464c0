import math

import pytest
import torch

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.tasks import ImageInfo, PostprocessOptions, get_task
from capsnets.tasks.classification.loss import image_losses


def classifier(score_kind):
    return Classifier(Problem("mock", 2, 1, (1, 1)), torch.nn.Identity(), torch.nn.Flatten(), score_kind=score_kind)


def test_metrics_of_a_worked_example():
    predicted, labels = torch.tensor([0, 0, 0, 1, 0, 0]), torch.tensor([0, 0, 0, 0, 1, 2])
    batches = [(math.log(7) * torch.eye(4)[predicted], labels)]
    metrics = get_task("classification").compute_metrics(batches, tuple("abcd"))
    assert [metrics[key] for key in ("accuracy", "balanced_accuracy", "count")] == [0.5, 0.25, 6]
    assert metrics["loss"] == pytest.approx(-(math.log(0.7) + math.log(0.1)) / 2)
    assert metrics["ece"] == pytest.approx(0.7 - 0.5)
    assert metrics["per_class"] == {
        "a": {"precision": 0.6, "recall": 0.75, "specificity": 0.0, "f1": 2 / 3, "auc": 0.375, "count": 4},
        "b": {"precision": 0.0, "recall": 0.0, "specificity": 0.8, "f1": 0.0, "auc": pytest.approx(0.4), "count": 1},
        "c": {"precision": None, "recall": 0.0, "specificity": 1.0, "f1": 0.0, "auc": 0.5, "count": 1},
        "d": {"precision": None, "recall": None, "specificity": 1.0, "f1": None, "auc": None, "count": 0},
    }


def test_scores_are_probabilities():
    assert get_task("classification").postprocess(
        torch.tensor([[1.0, 3.0]]).log(), [ImageInfo("x.png", (1, 1))], PostprocessOptions(("a", "b"), (1, 1))
    ) == [("x.png", "b", pytest.approx(0.75))]


@pytest.mark.parametrize(
    ("kind", "scores", "probabilities"),
    [
        ("logits", [0.0, math.log(3)], [0.25, 0.75]),
        ("activations", [0.2, 0.5], [0.2, 0.8]),
        ("activations", [0.0, 1.0], [0.0, 1.0]),
        ("probabilities", [0.3, 0.7], [0.3, 0.7]),
    ],
)
def test_every_kind_of_score_gives_probabilities(kind, scores, probabilities):
    logits = classifier(kind).to_logits(torch.tensor([scores]))
    assert logits.isfinite().all()
    assert logits.softmax(1)[0].tolist() == pytest.approx(probabilities, abs=1e-6)


@pytest.mark.parametrize("kind", ["logits", "activations"])
@pytest.mark.parametrize(
    ("name", "progress", "expected"),
    [
        ("cross_entropy", 0, -0.9 * math.log(0.8) - 0.1 * math.log(0.2)),
        ("binary_cross_entropy", 0, -(0.9 * math.log(0.8) + 0.1 * math.log(0.2) + math.log(0.5)) / 2),
        ("margin", 0, 0.4**2 + 0.5 * 0.1**2),
        ("spread", 0, 0),
        ("spread", 1 / 3, (0.595 - 0.3) ** 2),
    ],
)
def test_each_loss_reads_the_scores_as_what_they_are(kind, name, progress, expected):
    activations = torch.tensor([[0.2, 0.5]])
    scores = activations.logit() if kind == "logits" else activations
    assert image_losses(
        name, classifier(kind), scores, torch.tensor([1]), 0.2, torch.tensor(progress)
    ).item() == pytest.approx(expected)
