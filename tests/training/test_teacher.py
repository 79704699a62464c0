"""Distillation."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import capsnets
from capsnets.cli import main
from capsnets.training.engine.objective import distillation_losses
from tests.files import stripes, write_masks, write_voc
from tests.training.test_resume import interrupt


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    monkeypatch.setattr("capsnets.training.worker.write_report", lambda *_: None)


def net(classes=3):
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16, classes))


@pytest.fixture
def settings(stripes_folder):
    return {"data": str(stripes_folder), "epochs": 2, "batch_size": 16, "progress": False}


@pytest.mark.parametrize("shape", [(3, 5), (3, 5, 2, 4)])
def test_the_loss_is_the_scaled_divergence(shape):
    logits, taught = torch.randn(2, *shape)
    student, teacher = (torch.distributions.Categorical(logits=each.movedim(1, -1) / 3) for each in (logits, taught))
    expected = 9 * torch.distributions.kl_divergence(teacher, student).reshape(3, -1).mean(1)
    torch.testing.assert_close(distillation_losses(logits, taught, 3.0), expected)


def test_the_student_learns_what_the_teacher_says_and_the_teacher_stays_as_it_is(settings):
    teacher = net()
    teacher[-1].bias.data = torch.tensor([0.0, 0.0, 9.0])
    before = copy.deepcopy(teacher.state_dict())
    run = capsnets.train(**settings, model=net(), teacher=teacher, distillation=1.0, learning_rate=0.1, holdout=0)
    assert {result.label for result in run.predict(list(stripes(12)[0]))} == {"2"}
    assert teacher.training
    assert all(weight.requires_grad and weight.grad is None for weight in teacher.parameters())
    torch.testing.assert_close(teacher.state_dict(), before, rtol=0, atol=0)


def test_a_teacher_without_a_share_changes_nothing(settings):
    student = net()
    taught, alone = (
        capsnets.train(**settings, model=copy.deepcopy(student), **extra).predictor.model.state_dict()
        for extra in ({"teacher": net(), "distillation": 0.0}, {})
    )
    torch.testing.assert_close(taught, alone, rtol=0, atol=0)


def test_a_run_passes_on_its_preprocessing_and_what_it_has_seen(settings):
    images, labels = stripes(90)
    teacher = capsnets.train(**settings | {"data": (images, labels)}, model=net(), image_size=10)
    more_images, more_labels = stripes(30, seed=5)
    test = np.concatenate([images, more_images]), np.concatenate([labels, more_labels])
    data = {"train": (stripes(60, seed=7)[0] // 2, stripes(60, seed=7)[1]), "test": test}
    student = capsnets.capsulize(teacher.predictor.model, data=torch.randn(8, 1, 10, 10))
    run = capsnets.train(**settings | {"data": data}, model=student, teacher=teacher)
    assert run.predictor.preprocessing == teacher.predictor.preprocessing
    assert run.metrics["test"]["count"] == 30 + teacher.metrics["test"]["count"]


def test_resuming_takes_the_same_teacher(settings, monkeypatch):
    student, teacher = net(), net()
    unbroken = capsnets.train(**settings, model=copy.deepcopy(student), teacher=teacher)
    interrupt(monkeypatch, 10, **settings, model=student, teacher=teacher, out="run")
    resume = {"model": net(), "out": "run", "resume": True, "progress": False}
    with pytest.raises(ValueError, match="does not store its teacher"):
        capsnets.train(**resume)
    with pytest.raises(ValueError, match="not those that the run started with"):
        capsnets.train(**resume, teacher=net())
    resumed = capsnets.train(**resume, teacher=teacher)
    torch.testing.assert_close(
        resumed.predictor.model.state_dict(), unbroken.predictor.model.state_dict(), rtol=0, atol=0
    )


def test_the_flag_reports_the_teachers_score(run, tiny, capsys):
    main(["train", "--config", str(run.folder / "config.yaml"), "--epochs", "1", "--teacher", str(run.folder)])
    assert f"teacher's validation accuracy is {run.metrics['validation']['accuracy']:.2%}" in capsys.readouterr().err


def test_a_segmenter_is_distilled_and_a_detector_is_refused():
    write_masks(Path("lesions"), 12)
    write_voc(Path("cells"), 12)

    def pixels(problem):
        return nn.Conv2d(problem.in_channels, problem.num_classes, 1)

    settings = {"data": "lesions", "model": pixels, "epochs": 1, "progress": False}
    teacher = capsnets.train(**settings)
    student = capsnets.train(**settings, teacher=teacher, distillation=1.0)
    assert student.history[0].train_loss < 0.01 * teacher.history[0].train_loss  # they start from the same weights
    with pytest.raises(ValueError, match="no setting teacher"):
        capsnets.train(data="cells", teacher=teacher)


def test_teachers_that_do_not_fit(settings, run):
    images, labels = stripes(60)
    for extra, message in [
        ({"teacher": net(5)}, r"gives \[2, 5\] for two images, but the model gives \[2, 3\]"),
        ({"teacher": nn.Conv2d(3, 3, 1)}, "teacher failed on images"),
        ({"teacher": run, "data": (images, labels + 1)}, "teacher's classes are"),
        ({"teacher": net}, "must be a run"),
    ]:
        with pytest.raises(ValueError, match=message):
            capsnets.train(**settings | extra, model=net())


@pytest.mark.slow
def test_the_student_has_the_teachers_image_size(monkeypatch):
    monkeypatch.setattr("capsnets.training.setup.model_choice.download_pretrained", lambda _: None)
    monkeypatch.setattr("capsnets.models.parts.timm_backbone.TimmBackbone.load_pretrained", lambda *_: None)
    settings = {"data": stripes(30, size=(24, 24)), "epochs": 1, "progress": False}
    teacher = capsnets.train(**settings, model=net())
    student = capsnets.train(**settings, teacher=teacher)
    assert (student.config.model, student.predictor.preprocessing.size) == ("capsule_head", (24, 24))
    with pytest.raises(ValueError, match="trained on images of 24x24"):
        capsnets.train(**settings, model=net(), teacher=teacher, image_size=32)
