"""A capsule head that starts as a linear probe."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from sklearn.linear_model import LogisticRegression

import capsnets
from capsnets.tasks.classification.probe import Samples, fit_probe
from tests.files import stripes
from tests.training.test_resume import interrupt, outcome


@pytest.fixture
def settings(monkeypatch):
    """With which the data chooses a capsule head, on a tiny backbone whose weights are in a file."""
    monkeypatch.setattr("capsnets.tasks.classification.choice.BACKBONE", "test_resnet")
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), "backbone.safetensors")
    images, labels = stripes(60, size=(32, 32))
    np.savez("data.npz", train_images=np.stack([images] * 3, axis=3), train_labels=labels)
    return {"data": "data.npz", "pretrained": "backbone.safetensors", "image_size": 32, "progress": False}


def changed_in_backbone(run):
    before = safetensors.torch.load_file("backbone.safetensors")
    after = run.predictor.model.features[0].network.state_dict()
    return {name for name, tensor in after.items() if not torch.equal(tensor.cpu(), before[name])}


@pytest.mark.parametrize("has_validation", [False, True])
def test_the_probe_is_a_weighted_logistic_regression(has_validation):
    labels = torch.tensor([0, 0, 0, 1, 1, 2]).repeat(20)
    features = torch.randn(120, 8) + torch.eye(8)[labels]
    train, validation = Samples(features[:90], labels[:90]), Samples(features[90:], labels[90:])
    probe = fit_probe(train, validation if has_validation else None, torch.tensor([0.5, 1.0, 2.5]))
    oracle = LogisticRegression(C=probe.inverse_penalty, class_weight={0: 0.5, 1: 1.0, 2: 2.5}, tol=1e-8).fit(*train)
    actual = (features @ probe.weight.T + probe.bias).softmax(1)
    np.testing.assert_allclose(actual, oracle.predict_proba(features), atol=5e-3)


def test_noise_gets_a_stronger_penalty_than_a_signal():
    labels, noise = torch.arange(60) % 2, torch.randn(60, 40)
    on_noise, on_signal = (fit_probe(Samples(x, labels), None, torch.ones(2)) for x in (noise, noise + labels[:, None]))
    assert on_noise.inverse_penalty < 0.1 < on_signal.inverse_penalty


@pytest.mark.parametrize("dim", [4, 7])
def test_the_capsules_compute_the_linear_layer(dim):
    model = capsnets.create_model("capsule_head", 3, backbone="test_resnet", dim=dim).eval()
    images = torch.randn(5, 3, 32, 32)
    features = model.pooled_features(images).detach()
    weight, bias = torch.randn(3, features.shape[1]), torch.randn(3)
    model.fit_scale(features)
    model.start_as_linear(weight, bias)
    torch.testing.assert_close(model(images), model.standardized(features) @ weight.T + bias, atol=1e-3, rtol=1e-4)
    assert model.class_capsules(images).poses.shape == (5, 3, dim)


def test_the_options_of_stored_models_still_build_their_head():
    model = capsnets.create_model("capsule_head", backbone="resnet18", router="pt", capsules=16, dim=16, grid=3)
    assert sum(weight.numel() for weight in model.parameters()) == 11_368_844


@pytest.mark.slow
def test_harmful_fine_tuning_ends_early_and_leaves_the_probe(settings, monkeypatch):
    def forget(optimizers):
        for weight in optimizers.optimizers[0].param_groups[0]["params"]:
            weight.detach().zero_()

    monkeypatch.setattr("capsnets.training.optim.optimizers.Optimizers.step", forget)
    run = capsnets.train(**settings, epochs=10)
    assert (run.metrics["epoch"], len(run.history)) == (0, 5)
    assert run.metrics["test"]["accuracy"] == capsnets.evaluate(run, split="validation")["accuracy"] == 1


@pytest.mark.slow
def test_a_rate_of_0_freezes_the_backbone_and_any_other_its_statistics(settings):
    frozen = capsnets.train(**settings, backbone_rate=0)
    assert (len(frozen.history), changed_in_backbone(frozen)) == (1, set())
    changed = changed_in_backbone(capsnets.train(**settings, epochs=1, holdout=0))
    assert "conv1.0.weight" in changed
    assert not any("running" in name for name in changed)


@pytest.mark.slow
def test_the_command_finds_its_run_and_resumes_it(settings, monkeypatch):
    unbroken = capsnets.train(**settings, epochs=2, out="unbroken")
    for step in (0, 4):
        interrupt(monkeypatch, step, **settings, epochs=2, resume=True)
    resumed = capsnets.train(**settings, epochs=2, resume=True)
    assert list(Path("runs").iterdir()) == [resumed.folder]
    assert resumed.info.name == "capsule_head"
    assert outcome(resumed.folder) == outcome(unbroken.folder)


@pytest.mark.slow
def test_new_classes_get_a_new_probe(settings):
    base = capsnets.train(**settings, backbone_rate=0)
    images, labels = stripes(60, seed=1, size=(32, 32))
    tuned = capsnets.train(data=(images, labels == 1), weights=base, backbone_rate=0, progress=False)
    assert tuned.metrics["test"]["accuracy"] == 1
