import numpy as np
import pytest
import torch

import capsnets
from tests.files import stripes

IMAGES, LABELS = stripes(90, seed=3, size=(24, 32))
FROZEN = {"epochs": 1, "optimizer": "sgd", "learning_rate": 1e-30, "progress": False}


def changed(run, base):
    before = dict(base.predictor.model.named_parameters())
    return {
        name
        for name, weight in run.predictor.model.named_parameters()
        if weight.shape != before[name].shape or not torch.allclose(weight, before[name])
    }


@pytest.mark.parametrize("names", ["abb", "abc"])
def test_new_classes_keep_all_that_does_not_depend_on_them(run, names):
    tuned = capsnets.train(data=(IMAGES, np.array([*names])[LABELS]), weights=run, seed=1, **FROZEN)
    assert tuned.predictor.classes == tuple(sorted({*names}))
    assert (tuned.predictor.preprocessing, tuned.config.options) == (run.predictor.preprocessing, run.config.options)
    assert {name.split(".")[0] for name in changed(tuned, run)} == {"head", "readout"}
    assert "head.2.prediction_weight" not in changed(tuned, run)


def test_the_same_classes_keep_everything(run):
    assert changed(capsnets.train(data=(IMAGES, LABELS), weights=run, seed=1, **FROZEN), run) == set()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnet110"}, "are a pt_small's, so they cannot start a resnet110"),
        ({"options": {"channels": [4]}}, "do not fit"),
    ],
)
def test_weights_that_do_not_fit_are_refused(run, settings, message):
    with pytest.raises(ValueError, match=message):
        capsnets.train(data=(IMAGES, LABELS), weights=run, **settings)


def test_a_run_on_python_objects_asks_for_them_again(tiny):
    run = capsnets.train(**tiny | {"data": (IMAGES, LABELS), "epochs": 1})
    assert capsnets.evaluate(run, (IMAGES, LABELS)) == run.metrics["test"]
    with pytest.raises(ValueError, match="given as Python objects"):
        capsnets.evaluate(run)


@pytest.mark.slow
def test_the_stored_config_keeps_the_inherited_size(tiny):
    base = capsnets.train(**tiny | {"epochs": 1}, image_size=7)
    tuned = capsnets.train(data=tiny["data"], weights=base, epochs=1, progress=False)
    assert capsnets.train(config=tuned.folder / "config.yaml", progress=False).predictor.preprocessing.size == (7, 7)
