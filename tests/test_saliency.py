"""Saliency maps, on networks that are built so that the place of their evidence is known."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import capsnets
from capsnets.data.images.preprocessing import Preprocessing
from capsnets.data.named import SAMPLE
from capsnets.deploy.predictor import Predictor
from capsnets.explaining.attribution import STEPS, _trace_features, conductance
from capsnets.explaining.saliency import Explainer
from capsnets.models import Problem, model_info
from capsnets.models.base.network import base_class
from capsnets.tasks import get_task
from capsnets.training.evaluation import open_split
from tests.forms import SMALL

CLASSES = ("plain", "red", "green")
PLACES = {"red": np.s_[4:14, 34:44], "green": np.s_[20:36, 6:22]}
IMAGE = np.full((40, 56, 3), 60, np.uint8)
IMAGE[*PLACES["red"], 0] = IMAGE[*PLACES["green"], 1] = 250


def predictor_of(model, task, size=(24, 32), tiled=False):
    task = get_task(task)
    if not hasattr(model, "problem"):
        model = base_class(task.model_task).wrap(Problem("mine", 3, 3, size), model)
    return Predictor(model, task, {}, CLASSES, Preprocessing(size, (0.5,) * 3, (0.25,) * 3, tiled=tiled))


def color_finder(*layers):
    """Its second and third channels are how far red and green lie above blue."""
    finder = nn.Conv2d(3, 3, 1)
    finder.weight.data = torch.tensor([[0.0, 0, 0], [1, 0, -1], [0, 1, -1]]).view(3, 3, 1, 1)
    finder.bias.data = torch.tensor([0.2, 0, 0])
    return nn.Sequential(finder, nn.ReLU(inplace=True), *layers)


def classifier():
    pool = nn.Conv2d(3, 3, 2, 2, groups=3, bias=False)
    nn.init.constant_(pool.weight, 4)
    return color_finder(pool, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def peak_lies_in(result, place):
    return result.map[place].max() == 1


@pytest.mark.parametrize("method", ["conductance", "occlusion"])
@pytest.mark.parametrize(
    ("task", "tiled"),
    [("classification", False), ("multilabel", False), ("segmentation", False), ("segmentation", True)],
)
def test_the_map_lies_on_the_object_of_the_class_that_is_asked_for(task, tiled, method):
    predictor = predictor_of(color_finder() if task == "segmentation" else classifier(), task, tiled=tiled)
    for label, other in (("red", "green"), ("green", "red")):
        (result,) = capsnets.saliency(predictor, IMAGE, label, method=method)
        assert (result.label, result.map.shape, result.map.min()) == (label, (40, 56), 0)
        assert peak_lies_in(result, PLACES[label])
        assert result.map[PLACES[other]].mean() < 0.1
    assert capsnets.saliency(predictor, IMAGE, method=method)[0].label == "green"
    assert all(weight.grad is None for weight in predictor.model.parameters())


def test_an_image_smaller_than_a_patch_and_a_blank_one():
    predictor = predictor_of(color_finder(), "segmentation", (64, 64), tiled=True)
    small, blank = capsnets.saliency(predictor, [IMAGE, np.zeros_like(IMAGE)], "red")
    assert peak_lies_in(small, PLACES["red"])
    assert not blank.map.any()


@pytest.mark.parametrize("size", [(24, 32), (120, 160)])  # the larger takes several batches
def test_conductance_adds_up_to_the_score_gained(size):
    layers = nn.Conv2d(3, 4, 3, 2, 1), nn.Tanh(), nn.Conv2d(4, 3, 3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    predictor = predictor_of(nn.Sequential(*layers), "classification", size)
    image = F.interpolate(torch.from_numpy(IMAGE).permute(2, 0, 1)[None].float(), size)
    blank = torch.full_like(image, 60)
    start, end = predictor.scores(torch.cat([blank.lerp(image, STEPS**-2), image]))[:, 1].tolist()
    with torch.inference_mode():
        total = conductance(predictor, image.clone(), blank, lambda logits: logits[:, 1]).sum()
    assert total == pytest.approx(end - start, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", capsnets.list_models("classification") + capsnets.list_models("segmentation"))
def test_every_model_passes_gradients_to_its_pixels_and_maps(name, monkeypatch):
    monkeypatch.setattr("capsnets.explaining.attribution.STEPS", 2)
    model = capsnets.create_model(name, 3, 3, 32, **SMALL[name]).eval()
    with capsnets.ops.use_kernels(False):
        (result,) = capsnets.saliency(predictor_of(model, model_info(name).task, (32, 32)), IMAGE)
    assert result.map.shape == (40, 56)
    assert 0 <= result.map.min() <= result.map.max() <= 1


@pytest.mark.slow
def test_the_maps_are_the_stages_outputs_and_a_transformer_is_occluded():
    resnet, vit = (
        capsnets.create_model("capsule_head", 3, 3, 64, backbone=name).eval() for name in ("test_resnet", "test_vit")
    )
    images = torch.randn(2, 3, 64, 64, requires_grad=True)
    _, features = _trace_features(resnet, images)
    for stage in resnet.features[0](images)[1:]:
        torch.testing.assert_close(features[stage.shape[2:]], [stage])
    methods = [Explainer(predictor_of(model, "classification"), None, "auto").method for model in (resnet, vit)]
    assert methods == ["conductance", "occlusion"]


@pytest.mark.slow
def test_a_shipped_model_points_to_the_half_that_shows_the_garment():
    predictor = capsnets.load("pt_small-fashion-mnist")
    split = open_split("pt_small-fashion-mnist", predictor, SAMPLE)
    images, labels = next(split.images([torch.arange(40)])), split.labels[:40].tolist()
    hits = []
    for left, right in zip(range(0, 40, 2), range(1, 40, 2), strict=True):
        joined = torch.cat([images[left, ..., :14], images[right, ..., 14:]], 2)
        for side, index in enumerate((left, right) if labels[left] != labels[right] else ()):
            (result,) = capsnets.saliency(predictor, joined, predictor.classes[labels[index]])
            hits.append(result.map.argmax() % 28 // 14 == side)
    assert np.mean(hits) > 0.7  # a map that is the same for both classes has 0.5


def test_mistakes_are_explained():
    predictor = predictor_of(classifier(), "classification")
    with pytest.raises(ValueError, match="Did you mean green"):
        capsnets.saliency(predictor, IMAGE, "Gren")
    with pytest.raises(ValueError, match="method"):
        capsnets.saliency(predictor, IMAGE, method="cam")
    with pytest.raises(ValueError, match="detection, which has no saliency maps"):
        capsnets.saliency(predictor_of(capsnets.create_model("yolo", 3, **SMALL["yolo"]), "detection"), IMAGE)
    predictor.model.features.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    with pytest.raises(ValueError, match="Use the method occlusion"):
        capsnets.saliency(predictor, IMAGE)
    assert peak_lies_in(capsnets.saliency(predictor, IMAGE, "red", method="occlusion")[0], PLACES["red"])
