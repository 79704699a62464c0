import numpy as np
import pytest
import torch

import capsnets
from capsnets.tasks.classification.metrics import is_within_noise_of_best
from capsnets.training.engine.objective import make_class_weights


@pytest.mark.parametrize(("wanted", "expected"), [(None, [1, 1]), ("balanced", [2 / 3, 2]), ({"Dog": 5}, [0.5, 2.5])])
def test_weights_have_a_mean_of_one_over_the_images(wanted, expected):
    assert make_class_weights(wanted, ("cat", "dog"), torch.tensor([3, 1])).tolist() == pytest.approx(expected)


def test_an_unknown_class_is_refused():
    with pytest.raises(ValueError, match="names 'cow', which is not among the classes: cat, dog"):
        make_class_weights({"cow": 2}, ("cat", "dog"), torch.tensor([0, 1]))


def test_on_images_that_say_nothing_the_weights_decide(tiny):
    data = np.zeros((100, 8, 8), np.uint8), (np.arange(100) < 20).astype(int)
    settings = tiny | {"data": data, "model": "resnet110", "options": {"depth": 8}, "batch_size": 80, "epochs": 12}
    settings["holdout"] = 0  # all the images are copies of one
    runs = [capsnets.train(**settings, class_weights=weights) for weights in (None, {1: 20})]
    assert [run.predict(data[0][0])[0].label for run in runs] == ["0", "1"]


def test_with_weights_the_balanced_accuracy_picks_the_epoch():
    history = [{"accuracy": 0.9, "balanced_accuracy": 0.5}]
    metrics = {
        "accuracy": 0.7,
        "balanced_accuracy": 0.7,
        "count": 1000,
        "per_class": {"a": {"count": 900}, "b": {"count": 100}},
    }
    assert [is_within_noise_of_best(metrics, history, balanced) for balanced in (False, True)] == [False, True]
