"""The model that the data chooses."""

import numpy as np
import pytest

import capsnets
from capsnets.data.source import open_source
from capsnets.models.parts.timm_backbone import download_pretrained
from capsnets.training.setup.model_choice import choose_model, with_choice
from capsnets.training.setup.request import make_request
from tests.files import stripes

FROM_SCRATCH = "pt_fastnet"


def chosen(monkeypatch, data=None, **settings):
    monkeypatch.setattr("capsnets.training.setup.model_choice.download_pretrained", lambda _: None)
    request = make_request(data=data, **settings)
    choice = choose_model(request, open_source(request.data, request.task.reader, request.config))
    return with_choice(request, choice).config, choice.reason


def blank(count, *shape):
    return np.zeros((count, *shape), np.uint8), np.arange(count) % 2


@pytest.mark.parametrize(
    ("shape", "settings", "model", "size", "reason"),
    [
        ((20, 300, 400, 3), {}, "capsule_head", None, "photos"),
        ((20, 300, 400), {"image_size": 16}, FROM_SCRATCH, 16, "too small"),
        ((500, 28, 28), {}, "capsule_head", [128, 128], "too few"),
        ((500, 28, 56), {}, "capsule_head", [64, 128], "too few"),
        ((500, 28, 28), {"image_size": 40}, "capsule_head", 40, "too few"),
        ((5001, 28, 28), {}, FROM_SCRATCH, None, "enough"),
        ((5001, 28, 28), {"max_images": 100}, "capsule_head", [128, 128], "100 small"),
        ((5001, 28, 28), {"backbone_rate": 0}, "capsule_head", None, "pretrained"),
        ((500, 28, 28), {"backbone": "resnet50"}, "capsule_head", [128, 128], "given"),
        ((20, 100, 100, 6), {}, FROM_SCRATCH, None, "6 channels"),
        ((20, 100, 100, 3), {"pretrained": False}, FROM_SCRATCH, None, "turned off"),
        ((20, 100, 100, 3), {"recipe": "paper"}, "pt_small", None, "a recipe"),
        ((20, 100, 100, 3), {"options": {"class_dim": 4}}, "pt_small", None, "options"),
    ],
)
def test_the_images_choose_the_model(monkeypatch, shape, settings, model, size, reason):
    config, given_reason = chosen(monkeypatch, blank(*shape), **settings)
    assert (config.model, config.image_size) == (model, size)
    assert reason in given_reason


def test_the_demo_keeps_its_model(monkeypatch):
    assert chosen(monkeypatch)[0].model == "pt_small"


def test_the_users_settings_win(monkeypatch):
    assert chosen(monkeypatch, blank(20, 100, 100), epochs=2)[0].epochs == 2


@pytest.mark.slow
def test_without_the_hub_a_run_says_so_and_trains_from_scratch(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("capsnets.training.setup.model_choice.download_pretrained", download_pretrained)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    data = stripes(30, size=(24, 24))
    assert capsnets.train(data=data, epochs=1).config.model == FROM_SCRATCH
    assert "could not be downloaded" in " ".join(capsys.readouterr().err.split())
    for named in ({"backbone": "resnet18"}, {"pretrained": "missing.safetensors"}):
        with pytest.raises(OSError, match="Could not load the pretrained weights"):
            capsnets.train(data=data, **named)
