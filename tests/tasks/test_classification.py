import math

import pytest
import torch

from capsnets.tasks import classification


def test_metrics_of_a_worked_example():
    predicted, labels = torch.tensor([0, 0, 0, 1, 0, 0]), torch.tensor([0, 0, 0, 0, 1, 2])
    metrics = classification.measure(math.log(7) * torch.eye(4)[predicted], labels, "abcd")
    assert metrics == {
        "accuracy": 0.5,
        "balanced_accuracy": 0.25,
        "loss": pytest.approx(-(math.log(0.7) + math.log(0.1)) / 2),
        "count": 6,
        "per_class": {
            "a": {"precision": 0.6, "recall": 0.75, "count": 4},
            "b": {"precision": 0.0, "recall": 0.0, "count": 1},
            "c": {"precision": None, "recall": 0.0, "count": 1},
            "d": {"precision": None, "recall": None, "count": 0},
        },
    }


def test_scores_are_probabilities():
    assert classification.decode(torch.tensor([[1.0, 3.0]]).log(), "ab", ["x.png"]) == [
        ("x.png", "b", pytest.approx(0.75))
    ]
