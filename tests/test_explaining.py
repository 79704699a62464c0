from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import capsnets
from capsnets import nn
from capsnets.cli import main
from capsnets.data.named import find_named
from capsnets.deploy import weights
from capsnets.explaining import complement
from capsnets.explaining.tracing import trace
from capsnets.training.evaluation import open_split
from capsnets.training.setup.recipes import apply_recipe
from tests.files import save, stripes
from tests.forms import SMALL


@pytest.mark.parametrize("name", capsnets.list_models())
@torch.no_grad()
def test_every_capsule_model_is_traced(name):
    model, images = capsnets.create_model(name, 3, 3, 32, **SMALL[name]).eval(), torch.randn(2, 3, 32, 32)
    shapes = []
    with torch.nn.modules.module.register_module_forward_hook(lambda _, __, output: shapes.append(shape_of(output))):
        model(images)
    maps, routings = trace(model, images)
    # A capsule map is `[batch, capsules, dim, ..., H, W]`, with poses and a grid larger than 1.
    has_maps = any(len(shape) >= 5 and shape[0] == 2 and min(shape[2], *shape[-2:]) > 1 for shape in shapes)
    has_capsule_layers = any(isinstance(layer, nn.Layer) and layer.has_capsules for layer in model.modules())
    assert bool(maps) == (has_maps and has_capsule_layers)
    assert all(found.lengths.ndim == 4 and len(found.lengths) == 2 and found.lengths.min() >= 0 for found in maps)
    couplings = model.class_capsules(images).couplings if getattr(model, "readout", None) is not None else None
    if couplings is None:
        assert not routings
    else:
        torch.testing.assert_close(torch.cat([routing.couplings.flatten(1, 3) for routing in routings], 1), couplings)


@pytest.mark.parametrize(
    ("name", "expected"), [("pt_yolo", True), ("yolo", False), ("resnet34", False), ("sovnet", True)]
)
def test_only_capsule_networks_have_capsule_maps(name, expected):
    model = capsnets.create_model(name, 3, 3, 32, **SMALL[name]).eval()
    assert bool(trace(model, torch.randn(2, 3, 32, 32)).maps) == expected


def shape_of(output):
    first = output[0] if isinstance(output, tuple | list) else output
    return first.shape


@torch.no_grad()
def test_couplings_lie_over_the_place_of_their_children():
    model = capsnets.create_model("mixcaps_simple", 3, 1, (16, 24), paths="vector", **SMALL["mixcaps_simple"]).eval()
    images = torch.zeros(2, 1, 16, 24)
    images[1, 0, 4, 18] = 5
    (routing,) = trace(model, images).routings
    assert ((routing.couplings[1] - routing.couplings[0]).abs().amax((2, 3)) > 1e-6).nonzero().tolist() == [[2, 9]]


def test_a_fitted_decoder_draws_the_image_and_nothing_is_overwritten(run, capsys):
    image = stripes(2, seed=3)[0][1]
    save(image, Path("<i>new.png"))
    main(["explain", str(run.folder), "<i>new.png", "--out", "first"])
    page = Path("first/index.html").read_text()
    assert "&lt;i&gt;new.png: taken for 1" in page
    assert page.count('type="range"') == 4
    seen, drawn = (np.asarray(Image.open(f"first/1-{kind}.png"), float) for kind in ("image", "reconstruction"))
    assert np.square(drawn - seen).mean() < 0.3 * seen.var()
    with pytest.raises(FileExistsError):
        capsnets.explain(run, out="first")


def test_the_complement_counts_every_test_image(tiny):
    options = SMALL["mixcaps_simple"] | {"decoder": "linear"}
    run = capsnets.train(**tiny | {"model": "mixcaps_simple", "options": options, "epochs": 1})
    page = capsnets.explain(run, count=1)
    assert page == run.folder / "explain/index.html"
    assert "fitted afterwards" not in page.read_text()
    assert (page.parent / "1-couplings.png").exists()

    split = open_split(run, run.predictor)
    counts = complement.count(run.predictor, split).counts
    assert sum(count for outcome, count in counts if outcome[2]) == round(30 * run.metrics["test"]["accuracy"])
    run.predictor.model.readout[0].weight.data[:, 16:] = 0  # the vector path loses its say
    assert all(matrix == joined for (matrix, _, joined), _ in complement.count(run.predictor, split).counts)


def test_a_cnn_has_a_saliency_map_and_no_more(tiny):
    run = capsnets.train(**tiny | {"model": "resnet110", "options": {"depth": 8}, "epochs": 1})
    main(["explain", str(run.folder), "--count", "1", "--label", "2"])
    assert "What speaks for 2" in (run.folder / "explain/index.html").read_text()
    assert sorted(file.name for file in run.folder.glob("explain/*.png")) == ["1-original.png", "1-saliency.png"]


def test_weights_without_their_data_are_explained_without_the_poses(run):
    Path("alone.safetensors").write_bytes((run.folder / "model.safetensors").read_bytes())
    page = capsnets.explain("alone.safetensors", stripes(2, seed=3)[0][1]).read_text()
    assert "What speaks for 1" in page
    assert "The poses are not drawn" in page


@pytest.mark.slow
def test_a_page_for_tags_names_no_single_answer(tiny):
    images, labels = stripes(40)
    tags = np.stack([labels == 0, labels > 0, labels == 2], 1)
    run = capsnets.train(**tiny | {"data": (images, tags), "task": "multilabel", "epochs": 1})
    page = capsnets.explain(run, count=1, label="2", data=(images, tags)).read_text()
    assert "What speaks for 2" in page
    assert "The pose" in page
    assert "taken for" not in page


def test_the_shipped_models_are_small_and_know_their_clothes():
    files = sorted(weights.SHIPPED_FOLDER.iterdir())
    assert len(files) == 4
    assert sum(file.stat().st_size for file in files) < 5_000_000
    for file in weights.SHIPPED_FOLDER.glob("*-fashion-mnist.*"):
        assert capsnets.evaluate(file.stem, "fashion-mnist-sample")["accuracy"] > 0.88


def test_the_shipped_cifar_model_is_the_network_of_its_recipe():
    predictor = capsnets.load("pt_capsnet-cifar10")
    recipe = apply_recipe(predictor.task, {"model": "pt_capsnet"}, find_named("cifar10"))
    assert predictor.options.items() >= recipe.options.items()
    assert (predictor.classes[:2], predictor.preprocessing.size) == (("airplane", "automobile"), (32, 32))
