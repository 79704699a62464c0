"""What a run or `evaluate` reports is never measured on what a model was trained on."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import capsnets
from capsnets.cli import main
from tests.data.loading import load
from tests.files import encode, save, stripes, write_class_folders, write_masks, write_text, write_voc
from tests.forms import SMALL

IMAGES, LABELS = stripes(90)
PATIENTS = [f"P{index // 15 * 3 + label}" for index, label in enumerate(LABELS)]  # 18 of 5 images


@pytest.fixture
def train(tiny):
    return lambda **settings: capsnets.train(**tiny | {"epochs": 1} | settings)


@pytest.fixture
def photos():
    return [name for name, _ in write_class_folders(Path("photos"), IMAGES, LABELS)]


def names_tested(run):
    return {row["image"] for row in csv.DictReader((run.folder / "test_predictions.csv").open(encoding="utf-8-sig"))}


def splits_of_each(data, key):
    found = {}
    for index, split in enumerate(data.splits):
        for origin in split.origins():
            found.setdefault(key(origin), set()).add(index)
    return found


def patient_of(origin):
    return PATIENTS[int(Path(origin).stem if "." in origin[-4:] and "row" not in origin else origin.split()[1])]


def assert_patients_stay_whole(data):
    splits = splits_of_each(data, patient_of)
    assert sorted(map(sorted, splits.values())) == [[0]] * 12 + [[1]] * 3 + [[2]] * 3


def test_copies_in_other_formats_stay_together(photos):
    for name in photos:
        Image.open(f"photos/{name}").convert("RGB").save(f"photos/{name.replace('/', '/copy of ')[:-4]}.bmp")
    assert {len(splits) for splits in splits_of_each(load("photos"), lambda name: name[-7:-4]).values()} == {1}


def test_copies_of_test_images_leave_the_training_split_and_are_counted(train, capsys):
    write_class_folders(Path("photos/train"), IMAGES, LABELS)
    write_class_folders(Path("photos/test"), IMAGES[:21][::-1], LABELS[:21][::-1])
    run = train(data="photos", progress=True)
    assert "21 train images are copies of test or validation images" in capsys.readouterr().err
    assert (run.metrics["test"]["count"], capsnets.evaluate(run, split="train")["count"]) == (21, 63)
    assert capsnets.evaluate(run) == run.metrics["test"]


@pytest.mark.parametrize("header", ["patient_id", "Subject", "Lesion ID", "caseNo", "video_name"])
def test_a_column_that_names_a_group_keeps_it_whole(photos, header):
    rows = (f"{name};{name[:5]};{patient}\n" for name, patient in zip(photos, PATIENTS, strict=True))
    write_text(Path("photos/labels.csv"), f"image;label;{header}\n{''.join(rows)}")
    assert_patients_stay_whole(load("photos"))
    assert max(map(len, splits_of_each(load("photos", group_column="none"), patient_of).values())) > 1


def test_groups_come_from_any_column_table_or_argument(photos):
    rows = "".join(f"{Path(name).stem},{patient}\n" for name, patient in zip(photos, PATIENTS, strict=True))
    write_text(Path("photos/patients.csv"), f"image,patient_id\n{rows}")
    assert_patients_stay_whole(load("photos"))
    Path("photos/patients.csv").unlink()
    assert_patients_stay_whole(load("photos", groups=dict(zip(photos, PATIENTS, strict=True))))
    assert_patients_stay_whole(load((IMAGES, LABELS), groups=np.array(PATIENTS)))
    pq.write_table(pa.table({"image": list(map(encode, IMAGES)), "label": LABELS, "ward": PATIENTS}), "all.parquet")
    assert_patients_stay_whole(load("all.parquet", group_column="Ward"))
    with pytest.raises(ValueError, match="has a column 'site' of groups"):
        load("all.parquet", group_column="site")
    with pytest.raises(ValueError, match="90 train images, but groups has 89"):
        load((IMAGES, LABELS), groups=PATIENTS[1:])


def test_masks_take_their_groups_from_a_table_too():
    write_masks(Path("scans"), 30)
    write_text(Path("scans/about.csv"), "image,patient\n" + "".join(f"images/{n:03}.png,{n // 5}\n" for n in range(30)))
    data = load("scans", task="segmentation")
    assert {len(splits) for splits in splits_of_each(data, lambda name: int(Path(name).stem) // 5).values()} == {1}


def test_a_column_that_names_the_classes_is_no_group(photos):
    write_text(Path("photos/labels.csv"), "image,lesion\n" + "".join(f"{name},{name[:5]}\n" for name in photos))
    assert len(load("photos").test) == 9


def test_given_splits_that_part_a_group_are_refused(photos, train):
    rows = (
        f"{name},{name[:5]},{'01' if n else '1.0'},{'train' if n > 8 else 'test'}\n"
        for n, name in enumerate(photos[:30])
    )
    write_text(Path("photos/labels.csv"), f"image,label,patient,split\n{''.join(rows)}")
    with pytest.raises(ValueError, match=r"both have images of patient 1, .* --group-column none"):
        train(data="photos")
    assert train(data="photos", group_column="none").metrics["test"]["count"] == 9


def test_evaluate_leaves_out_training_images_wherever_they_lie(photos, train, capsys):
    run = train(data="photos")
    shutil.move("photos", "moved")
    save(255 - IMAGES[0], Path("moved/level/new.png"))
    assert capsnets.evaluate(run, "moved") == run.metrics["test"]
    assert "the 1 images that are new or changed" in capsys.readouterr().err

    seen = [row for row, name in enumerate(photos) if name not in names_tested(run)][:4]
    other, labels = stripes(30, seed=5)
    mixed = np.concatenate([other, IMAGES[seen]]) / 255, np.array(run.predictor.classes)[[*labels, *LABELS[seen]]]
    assert capsnets.evaluate(run, mixed)["count"] == 30
    assert "Left out 4 images" in capsys.readouterr().err
    assert capsnets.evaluate(run, mixed, include_trained=True)["count"] == 34
    with pytest.raises(ValueError, match=r"has seen all of these images .* --include-trained"):
        capsnets.evaluate(run.folder / "model.safetensors", (mixed[0][30:], mixed[1][30:]))


def test_evaluate_does_not_take_an_edited_training_image_for_a_new_one(photos, train):
    run = train(data="photos")
    for name in set(photos) - names_tested(run):
        save(np.asarray(Image.open(f"photos/{name}")) + 1, Path("photos", name))
    assert capsnets.evaluate(run) == run.metrics["test"]


def test_fine_tuning_is_never_tested_on_what_earlier_runs_saw(photos, train):
    first = train(data="photos")
    for name in first.predictor.classes:
        Path("photos", name).rename(f"photos/{name}s")
    second = train(data=(stripes(60, seed=3)), weights=first)
    third = train(data="photos", weights=second)
    assert {name.replace("s/", "/") for name in names_tested(third)} == names_tested(first)

    given = {"train": stripes(60, seed=4), "test": (IMAGES, LABELS)}
    assert train(data=given, weights=third).metrics["test"]["count"] == 9
    for data in ("photos", given):
        metrics = train(data=data, weights=train(data="photos", holdout=0)).metrics
        assert (metrics["test"], metrics["validation"] is None) == (None, data == "photos")


def test_a_validation_split_alone_is_the_test_split(train):
    data = {"train": (IMAGES, LABELS), "val": stripes(21, seed=1)}
    run = train(data=data)
    assert [run.metrics[split]["count"] for split in ("validation", "test")] == [9, 21]
    assert [capsnets.evaluate(run, data, split) for split in ("validation", None)] == [*run.metrics.values()][1:]
    other = {"train": stripes(30, seed=2), "val": stripes(12, seed=3)}
    assert [capsnets.evaluate(run, other, "validation", include_trained=flag)["count"] for flag in (0, 1)] == [12, 12]


def test_evaluate_leaves_out_the_groups_of_training_images_in_other_splits(train):
    run, rows = train(data=(IMAGES, LABELS), holdout=0), ["image,label,patient,split"]
    for split, (images, labels) in {"train": (IMAGES[:6], LABELS[:6]), "test": stripes(15, seed=5)}.items():
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            save(image, Path(f"more/{split}{index}.png"))
            rows.append(f"{split}{index}.png,{label},{index},{split}")
    Path("more/labels.csv").write_text("\n".join(rows))
    assert [capsnets.evaluate(run, "more", group_column=column)["count"] for column in (None, "none")] == [9, 15]


def test_fine_tuning_standardizes_a_new_range_afresh(train):
    deep = IMAGES.astype(np.uint16) + 3000
    tuned = train(data=(deep, LABELS), weights=train(data=(IMAGES // 4, LABELS)))
    assert tuned.predictor.preprocessing == train(data=(deep, LABELS)).predictor.preprocessing


def test_holdout_0_trains_on_everything_and_keeps_the_last_epoch(photos, tiny, train, capsys):
    options = json.dumps(tiny["options"])
    main(["train", "--data", "photos", "--holdout", "0", "--epochs", "3", "--options", options, "--out", "all"])
    printed = capsys.readouterr()
    assert "90 images to train, 0 to validate, 0 to test" in printed.err
    assert "Nothing was held out to test on (epoch 3)" in printed.out
    assert json.loads(Path("all/metrics.json").read_text()) == {"epoch": 3, "validation": None, "test": None}
    assert "Epoch 3 of 3 is kept" in Path("all/report.html").read_text()
    assert capsnets.evaluate("all", split="train")["count"] == 90
    with pytest.raises(ValueError, match="no images that the model held out"):
        capsnets.evaluate("all")
    assert train(holdout=0, epochs=2).metrics["test"]["count"] == 30


def test_a_class_too_small_to_test_is_named(photos):
    save(255 - IMAGES[0], Path("photos/rare/only.png"))
    assert "The test split has none of rare, so its scores say nothing of them." in load("photos").notes


@pytest.mark.parametrize("model", ["pt_small", "pt_unet", "pt_yolo"])
def test_resuming_notices_one_changed_pixel_or_box(model, train):
    write = {
        "pt_small": lambda: write_class_folders(Path("data"), *stripes(300)),
        "pt_unet": lambda: write_masks(Path("data"), 12),
        "pt_yolo": lambda: write_voc(Path("data"), 12),
    }
    write[model]()
    run = train(data="data", model=model, options=SMALL[model], out="run")
    assert capsnets.train(out="run", resume=True).metrics == run.metrics
    path = {"pt_small": "data/plain/151.png", "pt_unet": "data/masks/005.png", "pt_yolo": "data/Annotations/005.xml"}[
        model
    ]
    if model == "pt_yolo":
        Path(path).write_text(Path(path).read_text().replace("</xmax>", ".5</xmax>", 1))
    else:
        save(np.roll(np.asarray(Image.open(path)), 1), Path(path))
    with pytest.raises(ValueError, match="has changed since"):
        capsnets.train(out="run", resume=True)
