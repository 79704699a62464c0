"""Segmenters and detectors, through the commands and functions that classifiers use."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

import capsnets
from capsnets.cli import main
from capsnets.models import model_info
from capsnets.tasks import get_task
from capsnets.tasks.detection.results import non_max_suppression
from capsnets.training.engine import trainer
from capsnets.training.optim.averaging import ModelEma
from tests.files import class_mask, save, shapes, voc_text, write_masks, write_text, write_voc
from tests.forms import DENSE_MODELS, RECIPES, SMALL

((IMAGE, BOXES),) = list(shapes(2, seed=9))[1:]
DOUBLED = IMAGE.repeat(2, 0).repeat(2, 1)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense")
    write_masks(folder / "masks", 40)
    write_text(folder / "masks/classes.txt", "dark\n<b>red\ngreen\n")
    write_voc(folder / "boxes", 40)

    def of(name, **more):
        targets = get_task(model_info(name).task).reader.targets
        defaults = {"data": folder / targets, "options": SMALL[name], "batch_size": 8}
        return defaults | {"model": name, "pretrained": False, "progress": False} | more

    return of


@pytest.fixture(scope="module")
def segmenter(settings, tmp_path_factory):
    return capsnets.train(
        **settings(
            "pt_unet",
            options={"widths": [[8, 8]] * 2},
            epochs=20,
            learning_rate=0.03,
            out=tmp_path_factory.mktemp("run"),
        )
    )


@pytest.fixture(scope="module", params=["pt_yolo", "yolo"])
def detector(request, settings, tmp_path_factory):
    """On more images than the others, since the mAP of a handful moves by a tenth with the rounding."""
    folder = tmp_path_factory.mktemp("detector")
    write_voc(folder / "boxes", 200)
    recipe = {"epochs": 32, "mosaic": False, "zoom": 0, "learning_rate": 0.02}
    if request.param == "yolo":  # as narrow as the capsule network, it learns too unevenly
        recipe["options"] = SMALL["yolo"] | {"width": 0.25}
    return capsnets.train(**settings(request.param, data=folder / "boxes", out=folder / "run", **recipe))


def test_a_segmenter_learns_and_writes_masks_at_the_images_own_size(segmenter, capsys):
    assert segmenter.metrics["test"]["foreground_miou"] > 0.85
    assert capsnets.evaluate(segmenter) == segmenter.metrics["test"]
    for name in ("new/a.png", "new/a.bmp", "new/more/a.png"):
        save(DOUBLED, Path(name))
    main(["predict", str(segmenter.folder), "new", "--json"])
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line["mask"] for line in lines] == [f"predictions/{name}_mask.png" for name in ("a", "a-2", "more/a")]
    expected = class_mask(IMAGE, BOXES).repeat(2, 0).repeat(2, 1)
    assert (np.asarray(Image.open(lines[0]["mask"])) == expected).mean() > 0.97
    assert lines[0]["areas"]["green"] == pytest.approx((expected == 2).mean(), abs=0.02)
    assert Image.open(lines[0]["overlay"]).size == (112, 80)
    with pytest.raises(FileExistsError, match="exists already"):
        segmenter.predict("new", out="predictions")


def test_a_segmenter_writes_calibrated_probability_maps(segmenter, capsys):
    save(IMAGE, Path("a.png"))
    main(["predict", str(segmenter.folder), "a.png", "--json", "--probability-maps"])
    maps = np.load(json.loads(capsys.readouterr().out)["probabilities"])
    predictor = segmenter.predictor
    logits = predictor.scores(torch.from_numpy(IMAGE).permute(2, 0, 1)[None])[0]
    np.testing.assert_allclose(maps, (logits / predictor.task.calibration["temperature"]).softmax(0), atol=1e-3)
    (tiled,) = segmenter.predict(DOUBLED, tile=56, probability_maps=True)
    assert (tiled.probabilities.argmax(0) == tiled.mask).all()
    assert segmenter.predict(IMAGE)[0].probabilities is None
    test = segmenter.metrics["test"]
    assert all(test["intervals"][key][0] <= test[key] <= test["intervals"][key][1] for key in ("dice", "hd95"))


def test_tiles_keep_the_scale_of_a_large_scene(segmenter):
    (result,) = segmenter.predict(np.tile(IMAGE, (5, 4, 1)), tile=56)
    assert (result.mask == np.tile(class_mask(IMAGE, BOXES), (5, 4))).mean() > 0.95


@pytest.mark.slow
def test_a_detector_learns_and_gives_boxes_in_the_images_own_pixels(detector, capsys):
    assert detector.metrics["test"]["map50"] > 0.85
    assert capsnets.evaluate(detector) == detector.metrics["test"]
    assert detector.metrics["test"]["threshold"] == capsnets.load(detector).task.calibration["threshold"]
    assert detector.metrics["test"]["intervals"]["f1"][0] < detector.metrics["test"]["f1"] > 0.7
    save(DOUBLED, Path("new.png"))
    main(["predict", str(detector.folder), "new.png", "--json", "--min-score", "0.05", "--out", "drawn"])
    result = json.loads(capsys.readouterr().out)
    (small,) = detector.predict(IMAGE, min_score=0.05)
    assert {box["label"] for box in result["boxes"]} == {"red", "green"}
    doubled = 2 * np.array([box.box for box in small.boxes])
    np.testing.assert_allclose([box["box"] for box in result["boxes"]], doubled, atol=1e-3)
    assert Image.open(result["overlay"]).size == (112, 80)


@pytest.mark.slow
def test_a_detectors_boxes_lie_on_the_objects(detector):
    """In images that it has not seen, cut to other proportions and at twice the size."""
    overlaps = []
    for image, boxes in shapes(12, seed=9):
        (result,) = detector.predict(image.repeat(2, 0).repeat(2, 1)[:70], min_score=0.05)
        for name, *corners in boxes:
            best = next(box for box in result.boxes if box.label == name)
            overlaps.append(box_iou(torch.tensor([best.box]), 2 * torch.tensor([corners])).item())
    assert min(overlaps) > 0.5


@pytest.mark.slow
def test_a_detector_takes_tiles_and_a_threshold(detector, capsys):
    save(np.tile(IMAGE, (3, 3, 1)), Path("scene.png"))
    options = {"tile": 56, "min_score": 0.05, "nms_iou": 0.1}
    main(["predict", str(detector.folder), "scene.png", "--json", "--tile=56", "--min-score=0.05", "--nms-iou=0.1"])
    printed = [box["box"] for box in json.loads(capsys.readouterr().out)["boxes"]]
    for (result,) in (detector.predict("scene.png", **options), capsnets.predict(detector, "scene.png", **options)):
        np.testing.assert_allclose([found.box for found in result.boxes], printed, atol=1e-3)
    red = torch.tensor([found.box for found in result.boxes if found.label == "red"])
    assert box_iou(red, red).triu(1).max() <= 0.1
    assert red[:, 2].max() > 2 * 56
    with pytest.raises(ValueError, match="nms_iou must lie from 0 to 1"):
        detector.predict(IMAGE, nms_iou=60)


@pytest.mark.slow
def test_the_onnx_file_gives_the_same_boxes(detector):
    capsnets.export(detector, "detector.onnx")
    images = IMAGE.transpose(2, 0, 1)[None].astype(np.float32)
    boxes, scores = map(torch.from_numpy, onnxruntime.InferenceSession("detector.onnx").run(None, {"images": images}))
    expected = [box.box for box in detector.predict(IMAGE, min_score=0.05)[0].boxes]
    assert expected
    np.testing.assert_allclose(
        non_max_suppression(boxes[0], scores[0], (40, 56), (40, 56), 0.05).corners, expected, atol=1e-2
    )


@pytest.mark.slow
def test_reports_and_the_evaluate_command(segmenter, detector, capsys):
    for run, heading, column in ((segmenter, "mIoU", "pixels"), (detector, "mAP@.5", "boxes")):
        page = (run.folder / "report.html").read_text()
        assert all(text in page for text in (heading, "Worst cases", "Best cases", "data:image/jpeg"))
        assert "<b>red" not in page
        main(["evaluate", str(run.folder)])
        first, overall, by_class = (part.splitlines()[0] for part in capsys.readouterr().out.split("\n\n"))
        assert (first.split()[0], overall.split()[-1], by_class.split()[-1]) == (heading, "interval", column)


@pytest.mark.parametrize(("name", "recipe"), [pair for pair in RECIPES if pair[0] in DENSE_MODELS])
@pytest.mark.slow
def test_an_interrupted_run_ends_as_an_unbroken_one(name, recipe, settings, monkeypatch):
    """With dropout, mosaics and averaged weights."""
    given, measure, before = (
        settings(name, recipe=recipe, epochs=2, batch_size=16),
        trainer.evaluate_split,
        torch.get_rng_state(),
    )
    capsnets.train(**given, out="whole")
    assert torch.equal(torch.get_rng_state(), before)
    with monkeypatch.context() as patch:
        calls = iter([measure, lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)])
        patch.setattr(trainer, "evaluate_split", lambda *arguments: next(calls)(*arguments))
        with pytest.raises(KeyboardInterrupt):
            capsnets.train(**given, out="broken")
    torch.manual_seed(5)
    capsnets.train(out="broken", resume=True, progress=False)
    whole, broken = (torch.load(f"{out}/resume.pt")["loop"] for out in ("whole", "broken"))
    for part in {"model", "average"} & whole.keys():
        torch.testing.assert_close(broken[part], whole[part], rtol=0, atol=0)


def test_anchors_that_fit_badly_are_refitted_and_stored(settings):
    write_voc(Path("thin"), 10)
    for index, path in enumerate(sorted(Path("thin/Annotations").iterdir())):
        write_text(path, voc_text([("wire", 2, index, 52, index + 1.5)]))
    run = capsnets.train(**settings("yolo", data="thin", epochs=1))
    torch.testing.assert_close(run.predictor.model.anchors, torch.tensor([50, 1.5]).expand(3, 3, 2))


def test_the_average_follows_the_weights():
    average = ModelEma(model := torch.nn.Linear(1, 1), 0.9)
    first = model.weight.item()
    torch.nn.init.constant_(model.weight, 5)
    average.update(10**6)
    with average.applied():
        assert model.weight.item() == pytest.approx(0.9 * first + 0.5)
    assert model.weight.item() == 5


def test_fine_tuning_on_other_classes(settings, segmenter):
    write_masks(Path("binary"), 12, lambda mask: mask > 0)
    run = capsnets.train(weights=segmenter, data="binary", epochs=1, progress=False)
    assert run.predictor.classes == ("background", "foreground")


@pytest.mark.network
def test_a_pretrained_backbone_brings_its_own_levels(settings):
    options = {"backbone": "resnet18.a1_in1k", "width": 0.2}
    run = capsnets.train(**settings("pt_deeplabv3plus", options=options, pretrained=True, epochs=1, batch_size=32))
    assert run.predictor.preprocessing.mean == (0.485, 0.456, 0.406)
    trained = capsnets.create_model("pt_deeplabv3plus", pretrained=True, **options)
    torch.testing.assert_close(
        *(network.backbone.network.conv1.weight for network in (run.predictor.model, trained)), atol=0.01, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("unet", {"loss": "margin"}, "'cross_entropy', 'dice', 'cross_entropy_dice' for loss"),
        ("unet", {"mosaic": True}, "is for segmentation, which has no setting mosaic"),
        ("yolo", {"class_weights": "balanced"}, "no setting class_weights"),
        ("yolo", {"data": "mnist"}, "must be an existing folder of images and boxes"),
    ],
)
def test_mistakes_are_explained(name, more, message, settings):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        capsnets.train(**settings(name, **more))


@pytest.mark.slow
def test_two_processes_measure_a_detector_as_one_does(settings):
    run = capsnets.train(**settings("yolo", epochs=1, devices=2, device="cpu"))
    alone = capsnets.evaluate(run)
    assert alone["per_class"] == run.metrics["test"]["per_class"]
    assert alone["count"] == run.metrics["test"]["count"] == 4
