"""Segmenters that are trained on patches, and the defaults that the data chooses for segmenters and detectors."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import capsnets
from capsnets.cli import main
from capsnets.data.images.survey import survey
from capsnets.data.loading import LoadOptions, load_training_data
from capsnets.data.source import open_source
from capsnets.settings import DataSettings
from capsnets.tasks import ChoiceInputs, get_task
from capsnets.tasks.encoders import ENCODER
from capsnets.training.engine import trainer
from capsnets.training.setup import model_choice
from tests.files import save

TINY = {"options": {"widths": [[8, 4]] * 2}, "progress": False}


def lines(shape, seed=0, thickness=1):
    """A noisy grey image with bright rows and columns, and their mask."""
    generator = np.random.default_rng(seed)
    rows, columns = (np.repeat(generator.random(side) < 0.15, thickness)[:side] for side in shape)
    mask = (rows[:, None] | columns).astype(np.uint8)
    return generator.integers(0, 80, shape, dtype=np.uint8) + 150 * mask, mask


def scenes(shapes, thickness=1):
    return tuple(map(list, zip(*(lines(shape, seed, thickness) for seed, shape in enumerate(shapes)), strict=True)))


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines")
    for index, pair in enumerate(zip(*scenes([(70, 90), (20, 60), (50, 33)] * 4), strict=True)):
        for kind, pixels in zip(("images", "masks"), pair, strict=True):
            save(pixels, folder / f"{kind}/{index}.png")
    return TINY | {"data": folder, "patch_size": 32, "epochs": 4, "learning_rate": 0.03, "holdout": 0.2}


@pytest.fixture(scope="module")
def patched(settings, tmp_path_factory):
    return capsnets.train(**settings, out=tmp_path_factory.mktemp("run"))


def choose(task, data, may_pretrain=True, **given):
    source = open_source(data, get_task(task).reader, DataSettings())
    inputs = ChoiceInputs(source, survey(source.splits["train"].images), given, may_pretrain)
    return get_task(task).choose_model(inputs).settings


@pytest.mark.parametrize("cache_gib", [0, 1])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_patches_show_their_masks_and_only_training_images(cache_gib, dtype):
    """Each pixel's value tells its image and its class."""
    masks = scenes([(40, 50), (10, 30), (16, 16)] * 3)[1]
    images = [(10 * index + mask).astype(dtype) for index, mask in enumerate(masks)]
    source = open_source((images, masks), get_task("segmentation").reader, DataSettings())
    loading = LoadOptions(patch_size=16, cache_gib=cache_gib, window=((0, 255),))
    whole = load_training_data(source, 0.2, loading)
    train = whole.with_training_samples(None, loading).train
    indices = [torch.arange(len(train))]
    pixels, targets = next(train.images(indices))[:, 0].long(), next(train.targets(indices))
    counted = targets != 255
    assert torch.equal(pixels[counted] % 10, targets[counted].long())
    assert (pixels[~counted] == 114).all()
    assert (pixels[counted] // 10).unique().tolist() == sorted(whole.train.rows.tolist())


@pytest.mark.slow
@pytest.mark.parametrize("tile", [None, 20, 500])
@pytest.mark.parametrize("shape", [(9, 21), (100, 170)])
def test_thin_lines_are_found_at_any_size(patched, shape, tile):
    image, mask = lines(shape, seed=99)
    (result,) = capsnets.predict(patched.folder, image, tile=tile)
    assert (result.mask == mask).mean() > 0.98


@pytest.mark.slow
def test_testing_evaluating_and_predicting_agree(patched):
    assert patched.metrics["test"]["dice"] > 0.97
    assert capsnets.evaluate(patched) == patched.metrics["test"]
    image, mask = lines((60, 75), seed=50)
    mask[:30] = 1 - mask[:30]
    predicted = patched.predict(image)[0].mask
    dice = 2 * (predicted & mask).sum() / (predicted.sum() + mask.sum())
    assert capsnets.evaluate(patched, ([image], [mask]))["dice"] == pytest.approx(dice)


@pytest.mark.slow
def test_one_patch_has_the_models_own_loss_and_is_what_an_export_takes(patched, capsys):
    image, mask = lines((32, 32), seed=51)
    main(["export", str(patched.folder), "--out", "model.pt2"])
    assert "tiles of 32x32" in capsys.readouterr().out
    extra = {"capsnets": ""}
    logits = torch.export.load("model.pt2", extra_files=extra).module()(torch.tensor(image).float()[None, None])
    assert json.loads(extra["capsnets"])["preprocessing"]["tiled"]
    temperature = json.loads(extra["capsnets"])["calibration"]["temperature"]
    loss = F.cross_entropy(logits * temperature, torch.tensor(mask).long()[None]).item()
    assert capsnets.evaluate(patched, ([image], [mask]))["loss"] == pytest.approx(loss, rel=1e-3)


@pytest.mark.slow
def test_an_interrupted_run_on_patches_ends_as_an_unbroken_one(patched, settings, monkeypatch):
    with monkeypatch.context() as patch:
        calls = iter([trainer.evaluate_split, lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)])
        patch.setattr(trainer, "evaluate_split", lambda *arguments: next(calls)(*arguments))
        with pytest.raises(KeyboardInterrupt):
            capsnets.train(**settings, out="broken")
    assert capsnets.train(out="broken", resume=True, progress=False).metrics == patched.metrics


@pytest.mark.slow
@pytest.mark.parametrize(("more", "size"), [({}, (32, 32)), ({"image_size": 24}, (24, 24))])
def test_fine_tuning_keeps_the_patches_unless_a_size_is_given(patched, settings, more, size, capsys):
    run = capsnets.train(weights=patched, data=settings["data"], epochs=1, **more)
    assert (run.predictor.preprocessing.tiled, run.predictor.preprocessing.size) == (not more, size)
    assert ("--patch-size" in capsys.readouterr().err) == bool(more)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"image_size": 32}, "Give one of them"),
        ({"patch_size": 8}, "at least 16"),
        ({"model": "yolo", "options": {}}, "has no setting patch_size"),
    ],
)
def test_mistakes_are_explained(settings, more, message):
    with pytest.raises(ValueError, match=message):
        capsnets.train(**settings | more)


@pytest.mark.parametrize("may_pretrain", [False, True])
def test_patches_are_chosen_only_where_shrinking_would_destroy_the_masks(may_pretrain, monkeypatch):
    thin, thick = (scenes([(600, 600)] * 3, thickness) for thickness in (1, 50))
    assert choose("segmentation", thin, may_pretrain)["patch_size"] == 128
    assert "patch_size" not in choose("segmentation", thick, may_pretrain)
    for given in ({"max_side": 200}, {"image_size": 200}, {"recipe": "paper"}):
        assert "patch_size" not in choose("segmentation", thin, may_pretrain, **given)
    monkeypatch.setattr("capsnets.tasks.segmentation.defaults._MAX_PATCHES", 100)
    assert "patch_size" not in choose("segmentation", thin, may_pretrain)


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_an_encoder_is_chosen_only_where_it_suits(task):
    def data(*shape):
        images = list(np.random.default_rng(0).integers(255, size=(3, *shape), dtype=np.uint8))
        boxes = {"boxes": np.array([[2, 3, 20, 30]]), "labels": np.array([0])}
        return images, [boxes if task == "detection" else np.tri(*shape[:2], dtype=np.uint8)] * 3

    assert choose(task, data(64, 80, 3))["options"] == {"backbone": ENCODER}
    assert choose(task, data(64, 80, 3), may_pretrain=False) == {}
    assert choose(task, data(64, 80, 3), recipe="paper") == {}
    assert choose(task, data(64, 80, 3), options={"backbone": None}) == {}
    assert choose(task, data(40, 80, 3)) == choose(task, data(64, 80, 5)) == {}


@pytest.mark.slow
def test_without_the_weights_the_plain_network_trains_on_patches(monkeypatch, capsys):
    def fail(_name):
        raise OSError("no route")

    monkeypatch.setattr(model_choice, "download_pretrained", fail)
    run = capsnets.train(data=scenes([(130, 300)] * 3), holdout=0, epochs=1, options={"width": 0.03})
    said = " ".join(capsys.readouterr().err.split())
    assert "could not be downloaded" in said
    assert "at full resolution" in said
    assert (run.config.options["backbone"], run.config.patch_size) == (None, 128)


@pytest.mark.slow
@pytest.mark.network
def test_the_default_starts_from_the_pretrained_encoder():
    run = capsnets.train(data=scenes([(64, 64)] * 4), holdout=0, epochs=1, progress=False)
    trained = capsnets.create_model("pt_unet", in_channels=1, backbone=ENCODER, pretrained=True)
    stems = (model.backbone_levels.backbone.network.conv_stem.weight for model in (run.predictor.model, trained))
    torch.testing.assert_close(*stems, atol=0.01, rtol=0)


def blank_scenes(masks):
    return [np.zeros(mask.shape, np.uint8) for mask in masks], masks


def test_a_few_stray_pixels_do_not_ask_for_patches():
    masks = [np.pad(np.ones((300, 300), np.uint8), 106) for _ in range(4)]
    masks[0][0, :3] = 2
    assert "patch_size" not in choose("segmentation", blank_scenes(masks), may_pretrain=False)


def test_thin_lines_among_many_blank_masks_get_patches():
    masks = [np.zeros((512, 512), np.uint8) for _ in range(32)]
    for mask in masks[1::2]:
        mask[101] = 1
    assert "patch_size" in choose("segmentation", blank_scenes(masks), may_pretrain=False)


def test_a_few_large_images_count_for_all_their_patches():
    masks = [np.eye(side, dtype=np.uint8) for side in (128, 128, 128, 2048)]
    assert choose("segmentation", blank_scenes(masks), may_pretrain=False, patch_size=128)["epochs"] < 20


@pytest.mark.slow
def test_a_student_takes_over_its_teachers_patches(settings, patched):
    settings = {name: value for name, value in settings.items() if name != "patch_size"}
    assert capsnets.train(**settings | {"epochs": 1}, teacher=patched).config.patch_size == 32


def test_explain_shows_a_whole_test_image(patched):
    page = capsnets.explain(patched, count=1, out="explained")
    assert "What speaks for foreground" in page.read_text()
    width, height = Image.open(page.parent / "1-saliency.png").size
    assert round(width / height, 1) in (1.3, 3.0, 0.7)  # the images' proportions, and not a patch's
