"""Data sets in the forms in which they are published, and what is left out of them."""

import json
from pathlib import Path

import cv2
import numpy as np
import openpyxl
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco

import capsnets
from capsnets.cli import main
from capsnets.data.layouts.tasks import find_task
from tests.data.loading import content, expected_content, load, open_source
from tests.files import (
    class_mask,
    save,
    shapes,
    stripes,
    write_class_folders,
    write_coco,
    write_masks,
    write_text,
    write_voc,
    write_yolo,
)
from tests.forms import SMALL

DATA = Path("data")
IMAGES, LABELS = stripes(30, size=(6, 6))
NAMES = ("café", "größe", "niño")


def write_images(folder=DATA / "train"):
    for index, image in enumerate(IMAGES):
        save(image, folder / f"img{index}.png")


def table(header, cells, separator=","):
    rows = [header, *([f"img{index}", *cells(label)] for index, label in enumerate(LABELS))]
    return "".join(separator.join(map(str, row)) + "\r\n" for row in rows)


def masks_of(source, split="train"):
    stored = source.splits[split].annotations
    return np.stack([stored[row] for row in range(len(stored))])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_tables_in_windows_encodings(encoding):
    write_images()
    (DATA / "labels.csv").write_bytes(table(["image", "label"], lambda label: [NAMES[label]], ";").encode(encoding))
    (DATA / "costs.csv").write_bytes("größe;wert\n1;2\n".encode("cp1252"))
    assert content(load(DATA)) == expected_content(IMAGES, LABELS, NAMES)


def test_an_excel_workbook():
    write_images()
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Labels")
    for row in (
        ["Stripes, May"],
        [],
        [None, "Image", "Class"],
        *([None, f"img{n}", 5.0 * label] for n, label in enumerate(LABELS)),
    ):
        sheet.append(row)
    book.save(DATA / "labels.xlsx")
    (DATA / "~$labels.xlsx").write_bytes(b"locked")
    for data in (DATA, DATA / "labels.xlsx"):
        assert content(load(data)) == expected_content(IMAGES, LABELS, ("0", "5", "10"))
    (DATA / "labels.xlsx").write_bytes(b"cut short")
    with pytest.raises(ValueError, match=r"Could not read the workbook .*labels\.xlsx"):
        load(DATA)


def test_one_hot_columns():
    write_images()
    text = table(["image", *NAMES, "age"], lambda label: [*np.eye(3)[label], 70])
    write_text(DATA / "truth.csv", text)
    assert content(load(DATA)) == expected_content(IMAGES, LABELS, NAMES)
    write_text(
        DATA / "truth.csv", table(["image", *NAMES], lambda label: np.eye(3)[label]).replace("1.0,0.0", "1,1", 1)
    )
    with pytest.raises(ValueError, match=r"Line 2 of .* marks 2 classes"):
        load(DATA)
    write_text(DATA / "truth.csv", table(["image", *NAMES], lambda label: np.eye(3)[label]).replace(",1.0", ",x", 1))
    with pytest.raises(ValueError, match=r"Line 2 of .* has 'x' where"):
        load(DATA)


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        (["image", "patient_id"], lambda label: [label], "has no labels"),
        (["image", "label", "patient_id"], lambda label: ["", label], "has no labels"),
        (["image", "label"], lambda label: [label or "#REF!"], "marks a missing value"),
    ],
)
def test_what_is_no_label_never_becomes_a_class(header, cells, message):
    write_images()
    write_text(DATA / "truth.csv", table(header, cells))
    with pytest.raises(ValueError, match=message):
        load(DATA / "truth.csv")


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["1", "1.0", "2"], ("1", "2")),
        (["sea lion", "sea\N{NO-BREAK SPACE}lion\N{ZERO WIDTH SPACE}", "seal"], ("sea lion", "seal")),
        (["01", "02", "10"], ("01", "02", "10")),
        (["1", "01", "2"], "the classes '01' and '1'"),
        (["1", "1.0", "other"], "the classes '1' and '1.0'"),
    ],
)
def test_spellings_of_one_label_never_make_two_classes(spellings, expected):
    write_images()
    write_text(DATA / "labels.csv", table(["image", "label"], lambda label: [spellings[label]]))
    if isinstance(expected, tuple):
        assert load(DATA).classes == expected
    else:
        with pytest.raises(ValueError, match=expected):
            load(DATA)


@pytest.mark.parametrize("with_table", [True, False])
def test_a_competitions_folder(with_table):
    for index in range(4):
        save(255 - IMAGES[index], DATA / f"test/new{index}.png")
    write_text(DATA / "sample_submission.csv", "id,label\n" + "".join(f"new{index},0\n" for index in range(4)))
    if with_table:
        write_images()
        write_text(DATA / "train.csv", table(["id", "age", "label"], lambda label: [70, NAMES[label]]))
        write_text(DATA / "test.csv", "id,age\n" + "".join(f"new{index},60\n" for index in range(4)))
    else:
        write_class_folders(DATA / "train", IMAGES, LABELS, NAMES)
    assert content(load(DATA)) == expected_content(IMAGES, LABELS, NAMES)
    assert "not used" in open_source(DATA).notes[-1]


def test_a_table_of_pixels():
    header, rows = [f"pixel{n}" for n in range(36)], IMAGES.reshape(30, -1).tolist()
    lines = [["label", *header], *([label, *row] for label, row in zip(LABELS, rows, strict=True))]
    write_text(DATA / "train.csv", "Digits\n\n" + "".join(";".join(map(str, line)) + "\n" for line in lines))
    write_text(DATA / "test.csv", "".join(",".join(map(str, line[1:])) + "\n" for line in lines))
    for data in (DATA, DATA / "train.csv"):
        assert content(load(data)) == expected_content(IMAGES, LABELS, "012")
    by_name = np.argsort(lines[0])
    np.savetxt(
        DATA / "train.csv",
        np.array(lines[1:])[:, by_name],
        delimiter=",",
        header=",".join(sorted(lines[0])),
        comments="",
    )
    assert content(load(DATA)) == expected_content(IMAGES, LABELS, "012")
    write_text(DATA / "train.csv", "".join(",".join(map(str, line)) + "\n" for line in [*lines, [1, 2]]))
    with pytest.raises(ValueError, match=r"Line 32 of .*train\.csv is no row of pixels"):
        load(DATA)


def test_medmnists_archive():
    parts = {"train": slice(18), "val": slice(18, 24), "test": slice(24, 30)}
    arrays = {f"{split}_images": IMAGES[rows] for split, rows in parts.items()}
    np.savez_compressed("set.npz", **arrays, **{f"{split}_labels": LABELS[rows, None] for split, rows in parts.items()})
    data = load("set.npz")
    assert [content(data, split) for split in data.splits] == [
        expected_content(IMAGES[rows], LABELS[rows], "012") for rows in parts.values()
    ]
    for message, images, labels in (
        ("several for an image", IMAGES, np.ones((30, 4))),
        ("volumes", np.zeros((30, 6, 6, 6)), LABELS),
        ("as a NumPy archive", IMAGES.astype(object), LABELS),
    ):
        np.savez("other.npz", train_images=images, train_labels=labels)
        with pytest.raises(ValueError, match=message):
            load("other.npz")


@pytest.mark.parametrize(
    ("image", "mask"),
    [("{}_training.tif", "{}_manual1.gif"), ("img{}.png", "gt_0{}.png"), ("{}_leftImg8bit.png", "{}_gtFine_ids.png")],
)
def test_any_two_folders_are_paired_by_a_shared_id(image, mask):
    expected = write_masks(DATA, 6, image=f"training/pictures/{image}", mask=f"elsewhere/1st_manual/{mask}")
    source = open_source(DATA / "training/pictures", task="segmentation", masks="data/elsewhere/1st_manual")
    assert np.array_equal(masks_of(source), expected)


def test_a_run_on_two_folders_is_evaluated_and_resumed_from_anywhere(monkeypatch):
    write_masks(DATA, 12, image="a/{}_x.png", mask="b/{}_y.png")
    write_masks(DATA, 4, image="c/{}_x.png", mask="d/{}_y.png", first=50)
    run = capsnets.train(images="data/a", masks="data/b", epochs=1, options=SMALL["pt_unet"], progress=False)
    assert capsnets.evaluate(run, images="data/c", masks="data/d")["count"] == 4
    folder = run.folder.resolve()
    monkeypatch.chdir(DATA)
    assert capsnets.evaluate(folder) == capsnets.train(out=folder, resume=True).metrics["test"] == run.metrics["test"]


@pytest.mark.parametrize("form", ["polygons", "runs"])
def test_cocos_outlines_are_masks(form):
    def outline(content):
        for entry in content["annotations"]:
            x, y, width, height = entry["bbox"]
            if form == "polygons":
                entry["segmentation"] = [[x, y, x + width, y, x + width, y + height, x, y + height]]
            else:
                code = coco.encode(
                    np.asfortranarray(class_mask(np.zeros((40, 56)), [("red", x, y, x + width, y + height)]))
                )
                entry["segmentation"] = code | {"counts": code["counts"].decode()}

    scenes = write_coco(DATA, 4, outline)
    source = open_source(DATA, task="segmentation")
    assert source.splits["train"].annotations.classes == ("background", "red", "green")
    assert np.array_equal(masks_of(source), [class_mask(np.zeros((40, 56)), boxes) for boxes in scenes])
    write_coco(DATA, 4)
    with pytest.raises(ValueError, match="has no `segmentation`"):
        open_source(DATA, task="segmentation")


@pytest.mark.slow
def test_masks_and_boxes_from_python_train_as_their_files_do():
    images, scenes = zip(*shapes(12), strict=True)
    masks = torch.tensor(np.stack(write_masks(DATA / "masks", 12)))[:, None].float()
    write_voc(DATA / "boxes", 12)
    targets = [
        {"boxes": torch.tensor([box[1:] for box in scene]), "labels": [box[0] for box in scene]} for scene in scenes
    ]
    for model, files, objects in (
        ("pt_unet", "masks", (np.stack(images), masks)),
        ("pt_yolo", "boxes", list(zip(images, targets, strict=True))),
    ):
        runs = [
            capsnets.train(data=data, epochs=1, options=SMALL[model], progress=False)
            for data in (DATA / files, objects)
        ]
        assert [run.config.model for run in runs] == [model] * 2
        assert runs[0].metrics == runs[1].metrics
        assert capsnets.evaluate(runs[0], objects) == runs[0].metrics["test"]


@pytest.mark.parametrize(
    ("task", "target", "message"),
    [
        ("segmentation", np.zeros((5, 6)), r"The mask of item 0 of the data is \[5, 6\], but its image is \[6, 6\]"),
        ("segmentation", np.full((6, 6), 0.5), "must be whole numbers"),
        ("detection", {"boxes": [[3, 3, 2, 2]], "labels": [0]}, "perhaps has a width and a height"),
        ("detection", {"boxes": [[0, 0, 0.5, 0.5]], "labels": [0]}, "seem to be fractions"),
        ("detection", 1, "must be a dict"),
    ],
)
def test_mistakes_in_python_targets_are_explained(task, target, message):
    with pytest.raises(ValueError, match=message):
        open_source((IMAGES, [target] * 30), task=task)


def captioned(folder):
    for name, _ in write_class_folders(folder, IMAGES, LABELS):
        write_text((folder / name).with_suffix(".txt"), "2 cats on a mat, 1 of 3")


def masks_and_labels(folder):
    write_masks(folder, 3, mask="masks/{}_segmentation.png")
    write_text(folder / "about.csv", "id,diagnosis\n000,a\n001,b\n002,a\n")


@pytest.mark.parametrize(
    ("write", "task"),
    [
        (lambda folder: write_masks(folder, 3), "segmentation"),
        (lambda folder: write_masks(folder, 3, image="benign/{}.png", mask="benign/{}_mask.png"), "segmentation"),
        (lambda folder: write_voc(folder, 3), "detection"),
        (lambda folder: write_yolo(folder, 3), "detection"),
        (lambda folder: write_coco(folder, 3), "detection"),
        (lambda folder: write_class_folders(folder, IMAGES, LABELS, ("mask", "scarf", "bare")), "classification"),
        (captioned, "classification"),
        (masks_and_labels, "classification"),
    ],
)
def test_the_data_gives_the_task(write, task):
    write(DATA)
    assert find_task(DATA) == task


def test_masks_are_no_images_to_classify_and_two_tasks_are_a_question():
    for name, _ in write_class_folders(DATA, IMAGES, LABELS):
        save(IMAGES[0] > 99, DATA / name.replace(".png", "_mask.png"))
    assert content(load(DATA)) == expected_content(IMAGES, LABELS)
    write_voc(Path("voc"), 3)
    write_masks(Path("voc"), 3, image="JPEGImages/{}.png", mask="SegmentationClass/{}.png")
    with pytest.raises(ValueError, match=r"both masks and boxes\. Give --model"):
        find_task("voc")


def test_our_own_output_is_never_data(tiny, monkeypatch):
    write_class_folders(DATA, *stripes(30))
    write_masks(Path("scans"), 12)
    monkeypatch.chdir(DATA)
    run = capsnets.train(**tiny | {"data": ".", "epochs": 1})
    for out in (None, "pictures"):
        capsnets.explain(run, count=1, out=out)
    assert load(".").classes == run.predictor.classes
    monkeypatch.chdir("../scans")
    capsnets.train(data=".", epochs=1, options=SMALL["pt_unet"], progress=False).predict("images", out="predictions")
    assert sum(map(len, load(".", task="segmentation").splits)) == 12


def test_an_empty_split_folder_is_not_passed_over():
    write_class_folders(DATA / "train", IMAGES, LABELS)
    (DATA / "test").symlink_to("unmounted")
    with pytest.raises(FileNotFoundError, match=r"The split folder data.test holds no images"):
        load(DATA)


def spoil_labels():
    write_images()
    write_text(DATA / "labels.csv", table(["image", "label"], lambda label: [label]) + "gone,1\r\nimg3,2\r\n")
    (DATA / "train/img7.png").write_bytes(b"cut")
    return 28, {"gone", "img3", "train/img7.png"}


def spoil_masks():
    write_masks(DATA, 30)
    (DATA / "masks/001.png").unlink()
    (DATA / "images/002.png").unlink()
    save(np.zeros((5, 5), np.uint8), DATA / "masks/003.png")
    return 27, {"images/001.png", "masks/002.png", "images/003.png"}


def spoil_boxes():
    write_voc(DATA, 30)
    write_text(DATA / "Annotations/001.xml", "<annotation>")
    (DATA / "JPEGImages/002.png").unlink()
    return 28, {"JPEGImages/001.png", "Annotations/002.xml"}


def spoil_coco():
    write_coco(DATA, 30)
    (DATA / "pictures/002.png").unlink()
    return 29, {"002.png"}


@pytest.mark.parametrize(
    ("spoil", "model"),
    [(spoil_labels, "pt_small"), (spoil_masks, "pt_unet"), (spoil_boxes, "pt_yolo"), (spoil_coco, "pt_yolo")],
)
def test_bad_files_stop_a_run_unless_they_are_to_be_skipped(spoil, model):
    count, bad = spoil()
    settings = {"data": DATA, "epochs": 1, "options": SMALL[model], "progress": False}
    with pytest.raises((ValueError, OSError), match=r"gone|001|002"):
        capsnets.train(**settings)
    run = capsnets.train(**settings, skip_bad=True)
    assert {line.split("\t")[0] for line in (run.folder / "skipped.txt").read_text().splitlines()} == bad
    assert sum(capsnets.evaluate(run, split=split)["count"] for split in ("train", "validation", "test")) == count


def test_predict_goes_on_past_a_bad_file(run, capsys):
    write_images(DATA)
    (DATA / "img3.png").write_bytes(b"cut")
    with pytest.raises(SystemExit) as stopped:
        main(["predict", str(run.folder), "data", "--json"])
    printed = capsys.readouterr()
    results = run.predict([path for path in sorted(DATA.iterdir()) if path.stem != "img3"])
    expected = [result._asdict() | {"probabilities": result.probabilities} for result in results]
    assert [json.loads(line) for line in printed.out.splitlines()] == expected
    assert (stopped.value.code, "img3.png" in printed.err) == (1, True)


def blur(mask):
    return cv2.GaussianBlur((mask > 0) * np.uint8(255), (3, 3), 0)


def test_smoothed_masks_never_get_a_class_for_each_shade():
    write_masks(DATA, 4, blur)
    source = open_source(DATA, task="segmentation")
    assert np.array_equal(masks_of(source), [blur(class_mask(*scene)) > 127 for scene in shapes(4)])
    for encode, ignore_label in (
        (blur, 255),
        (lambda mask: np.dstack([blur(mask), 0 * mask, 0 * mask]), None),
        (lambda mask: cv2.blur(mask * np.uint8(100), (2, 2)), None),
    ):
        write_masks(DATA, 4, encode)
        with pytest.raises(ValueError, match="no smoothing"):
            open_source(DATA, task="segmentation", ignore_label=ignore_label)


def test_images_that_exif_turns_are_counted():
    write_masks(DATA, 4)
    upside_down = Image.Exif()
    upside_down[0x0112] = 3
    Image.open(DATA / "images/001.png").save(DATA / "images/001.png", exif=upside_down)
    assert any("1 images are turned upright" in note for note in open_source(DATA, task="segmentation").notes)


@pytest.mark.parametrize(
    ("values", "names", "given", "counted"),
    [
        ([0, 1, 2], None, None, ["1", "2"]),
        ([0, 1, 2], None, False, ["0", "1", "2"]),
        ([1, 2, 3], None, None, ["1", "2", "3"]),
        ([0, 1, 2], "sky\nred\ngreen", None, ["sky", "red", "green"]),
        ([0, 1, 2], "sky\nred\ngreen", True, ["red", "green"]),
        ([0, 1, 2], "_Background_\nred\ngreen", None, ["red", "green"]),
    ],
)
def test_a_first_class_that_is_no_background_counts_as_the_others_do(values, names, given, counted):
    write_masks(DATA, 50, np.array(values, np.uint8).__getitem__)
    if names:
        write_text(DATA / "classes.txt", names)
    run = capsnets.train(data=DATA, background=given, epochs=1, options=SMALL["pt_unet"], progress=False)
    test = run.metrics["test"]
    assert test["dice"] == pytest.approx(np.mean([test["per_class"][name]["dice"] for name in counted]))
    assert (capsnets.evaluate(run), run.config.background) == (test, len(counted) == 2)


def test_the_given_yolo_file_decides_the_root_the_splits_and_the_names():
    for place, count in (("new/a", 4), ("new/b", 2), ("old/a", 7), ("old/b", 7)):
        write_yolo(DATA / place, count)
    write_text(DATA / "first.yaml", "path: new\ntrain: a/images\nval: b/images\nnames: [cat, dog]\n")
    write_text(DATA / "second.yaml", "path: new\ntrain: b/images\nvalidation: a/images\ntest:\nnc: 2\n")
    far = f"path: {(DATA / 'new').resolve()}\ntrain: a/images\ntest: ../old/b/images\nnames: {{0: fox, 1: hen}}\n"
    write_text(Path("elsewhere/third.yml"), far)
    found = {}
    for file in (DATA / "first.yaml", DATA / "second.yaml", Path("elsewhere/third.yml")):
        splits = open_source(file, task="detection").splits
        found[splits["train"].annotations.classes] = {split: len(records.labels) for split, records in splits.items()}
    assert found == {
        ("cat", "dog"): {"train": 4, "validation": 2},
        ("0", "1"): {"train": 2, "validation": 4},
        ("fox", "hen"): {"train": 4, "test": 7},
    }
    with pytest.raises(ValueError, match=r"several YOLO files: first\.yaml, second\.yaml"):
        open_source(DATA, task="detection")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images\nval: images/val\nnames: [a, b]", "gives 'images/val' as val, but there is no such folder"),
        ("train: images\nval: valid/images\nnames: [a, b]", "gives 'valid/images' as val"),
        ("train: images\nnc: 3\nnames: [a, b]", "has nc 3, but 2 names"),
        ("train: images\nnc: 1", "the class 1, but classes count from 0 to 0"),
    ],
)
def test_a_yolo_file_that_does_not_match_its_data_is_explained(text, message):
    write_yolo(DATA, 3)
    write_text(DATA / "data.yaml", text)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        open_source(DATA, task="detection")


def test_coco_boxes_in_fractions_are_refused():
    write_coco(
        DATA,
        3,
        lambda content: [entry.update(bbox=[n / 56 for n in entry["bbox"]]) for entry in content["annotations"]],
    )
    with pytest.raises(ValueError, match="within the first pixel"):
        open_source(DATA, task="detection")


@pytest.mark.parametrize("form", ["yaml", "two folders"])
def test_a_table_gives_groups_however_the_data_is_named(form):
    if form == "yaml":
        write_yolo(DATA, 6)
        write_text(DATA / "data.yaml", "train: images\nnames: [a, b]")
        data, options = DATA / "data.yaml", {"task": "detection"}
    else:
        write_masks(DATA, 6)
        data, options = DATA / "images", {"task": "segmentation", "masks": str(DATA / "masks")}
    rows = (f"images/{path.name},{index // 2}\n" for index, path in enumerate(sorted((DATA / "images").iterdir())))
    write_text(DATA / "meta.csv", "image,patient\n" + "".join(rows))
    assert open_source(data, **options).splits["train"].groups["patient"].tolist() == [*"001122"]
    write_text(DATA / "meta.csv", "scan,patient\nlost.dcm,1\n")
    assert any("names no image" in note for note in open_source(data, **options).notes)


@pytest.mark.parametrize(("column", "given"), [("patient", None), ("video_id", None), ("site", "site")])
def test_a_table_of_groups_beside_class_folders(column, given):
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        save(image, DATA / f"{NAMES[label]}/{index}.png")
    write_text(DATA / "meta.csv", f"image,{column}\n" + "".join(f"{n}.png,{label}\n" for n, label in enumerate(LABELS)))
    train = open_source(DATA, group_column=given).splits["train"]
    assert {*zip(train.labels, train.groups[column], strict=True)} == {*zip(NAMES, "012", strict=True)}


def test_masks_with_other_names_than_their_images_are_no_class():
    write_masks(DATA, 6, image="images/img_{}.png", mask="masks/mask_{}.png")
    with pytest.raises(FileNotFoundError, match="--images and --masks"):
        capsnets.train(data=DATA)


def test_a_table_of_pixels_with_a_split_column():
    rows = zip(["train"] * 21 + ["Test"] * 9, LABELS, IMAGES.reshape(30, -1).tolist(), strict=True)
    lines = [
        ["split", "label", *(f"pixel{n}" for n in range(36))],
        *([split, label, *row] for split, label, row in rows),
    ]
    write_text(DATA / "all.csv", "".join(",".join(map(str, line)) + "\n" for line in lines))
    data = load(DATA)
    assert content(data, data.test) == expected_content(IMAGES[21:], LABELS[21:], "012")
