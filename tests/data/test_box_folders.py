from pathlib import Path

import numpy as np
import pytest

from capsnets.data.loading import LoadOptions, load_training_data
from tests.data.loading import open_source
from tests.files import save, voc_text, write_coco, write_text, write_voc, write_yolo

DATA = Path("data")


def read(path=DATA):
    return open_source(path, task="detection")


def boxes_of(source, split="train"):
    boxes = source.splits[split].annotations
    return [
        [(boxes.classes[label], *box.round(4).tolist()) for label, box in zip(image.labels, image.corners, strict=True)]
        for image in boxes.objects
    ]


@pytest.mark.parametrize(
    ("write", "inner"),
    [
        (write_voc, ""),
        (write_voc, "Annotations"),
        (write_yolo, ""),
        (write_coco, ""),
        (write_coco, "annotations/instances.json"),
    ],
)
def test_all_formats_give_the_same_boxes(write, inner):
    expected = write(DATA, 5)
    assert boxes_of(read(DATA / inner)) == expected


def test_what_is_ordinary_in_voc_files():
    write_voc(DATA, 4)
    boxes = [("RED ", -3, "2,5", 60.5, 30, "difficult"), ("red", 9, 9, 9, 20), ("green", 20, 30, 10, 5)]
    write_text(DATA / "Annotations/000.xml", "\ufeff" + voc_text(boxes, (0, 0)).replace("xmin", "XMin"))
    write_text(DATA / "Annotations/001.xml", voc_text([]))
    source = read()
    assert boxes_of(source)[:2] == [[("red", 0, 2.5, 56, 30), ("green", 10, 5, 20, 30)], []]
    assert source.splits["train"].annotations[0].difficult.tolist() == [True, False]
    assert source.notes[-1] == "Dropped 1 boxes with no area, in Annotations/000.xml."


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1 0.5 0.25 0.5 0.5\r\n\r\n",
        "1\t0,5\t0,25\t0,5\t0,5",
        "# a box\n1.0,0.5,0.25,0.5,0.5",
        "1; 0.5; 0.25; 0.5; 0.5;",
        "1 0.25 0 0.75 0.2 0.5 0.5",
    ],
)
def test_yolo_lines_as_people_save_them(text):
    write_yolo(DATA, 3)
    write_text(DATA / "labels/000.txt", text)
    (DATA / "labels/001.txt").unlink()
    assert boxes_of(read())[:2] == [[("green", 14, 0, 42, 20)], []]


def test_crowds_are_kept_for_measuring_but_not_trained_on():
    write_coco(DATA, 2, lambda content: content["annotations"][1].update(iscrowd=1))
    boxes = read().splits["train"].annotations
    assert boxes[1].crowd.tolist() == [True, False]
    targets = boxes.resized([1], (20, 100))[0]
    assert targets[:, 4].tolist() == [1, -1]
    assert targets[0, :4].tolist() == (boxes[1].corners[1] / 2).tolist()


def test_splits_come_from_lists_folders_and_names():
    expected = write_voc(DATA / "voc", 4)
    write_text(DATA / "voc/ImageSets/Main/trainval.txt", "000\n001\n002\n")
    write_text(DATA / "voc/ImageSets/Main/test.txt", "003\n")
    write_text(DATA / "voc/ImageSets/Main/red_train.txt", "003 -1\n")
    assert [boxes_of(read(DATA / "voc"), split) for split in ("train", "test")] == [expected[:3], expected[3:]]
    for write, folder in ((write_yolo, DATA / "yolo"), (write_coco, DATA / "coco")):
        for split, count in (("train", 4), ("valid", 2)):
            write(folder / split, count)
            for path in folder.glob(f"{split}/annotations/*"):
                path.rename(folder / split / "_annotations.coco.json")
        assert [boxes_of(read(folder), split) for split in ("train", "validation")] == [expected, expected[:2]]


@pytest.mark.parametrize(
    ("write", "name", "text", "message"),
    [
        (
            write_voc,
            "Annotations/001.xml",
            "<annotation>\n<object>\n</annotation>",
            r"Line 3 of .*001.xml is not valid",
        ),
        (
            write_voc,
            "Annotations/001.xml",
            voc_text([("a", 1, 1, 5, 5), ("a", "x", 1, 5, 5)]),
            r"line 4 of .*'x' where",
        ),
        (write_voc, "Annotations/001.xml", voc_text([("", 1, 1, 5, 5)]), r"line 3 of .*001.xml has no <name>"),
        (write_voc, "Annotations/001.xml", voc_text([("a", 1, 1, 500, 5)]), "far outside its 56x40 image"),
        (write_voc, "Annotations/001.xml", voc_text([], (80, 112)), r"line 2 of .* the size 112x80, but .* is 56x40"),
        (write_voc, "Annotations/lost.xml", voc_text([]), "no image for Annotations/lost.xml"),
        (write_voc, "ImageSets/Main/train.txt", "000\n\n009", r"Line 3 of .* names '009', which is no image"),
        (write_yolo, "labels/001.txt", "\n0 12 8 20 10", r"Line 2 of .*001.txt has the value 20, but .* fractions"),
        (write_yolo, "labels/001.txt", "2 .5 .5 .1 .1", "the class 2, but classes count from 0 to 1"),
        (write_yolo, "labels/001.txt", "0 .5 .5 .1 .1 .9", "6 values"),
        (write_yolo, "labels/001.txt", "0 .5 nan .1 .1", "'nan' where a number should be"),
        (write_yolo, "labels/001.xml", voc_text([]), "holds Pascal VOC XML and YOLO text"),
        (
            write_coco,
            "annotations/instances.json",
            '{"images": [],\n"annotations": [,]}',
            r"Line 2 of .* not valid JSON",
        ),
    ],
)
def test_faults_name_the_file_and_the_line(write, name, text, message):
    write(DATA, 3)
    write_text(DATA / name, text)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read()


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("annotations", {"category_id": 3}, "the category_id 3, which is not listed"),
        ("annotations", {"bbox": [1, 2]}, "a bbox that is not four numbers"),
        ("images", {"file_name": "gone}.png"}, "the image 'gone}.png', which is not in"),
        ("images", {"id": 0}, "the id 0, which another has too"),
    ],
)
def test_a_wrong_coco_entry_is_found_by_its_line(part, change, message):
    write_coco(DATA, 3, lambda content: content[part][1].update(change, last="here"))
    lines = (DATA / "annotations/instances.json").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "here" in text) + 1
    with pytest.raises(ValueError, match=f"ends at line {line} of .*instances.json has {message}"):
        read()


def test_a_split_without_annotations_is_not_taken_for_empty_scenes():
    write_yolo(DATA / "train", 3)
    save(np.zeros((8, 8), np.uint8), DATA / "test/images/new.png")
    with pytest.raises(ValueError, match=r"The test split .* has no boxes at all"):
        read()


def test_other_data_is_numbered_as_the_models_classes():
    write_voc(DATA, 2)
    boxes = read().splits["train"].annotations
    assert boxes.with_classes(("blue", "Red", "green"))[1].labels.tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"001.xml has the class 'green', which is not among"):
        boxes.with_classes(("red",))


@pytest.mark.parametrize(
    ("write", "files", "given"),
    [
        (write_voc, {"train.txt": "000\n001\n002", "Test.txt": "003"}, ""),
        (
            write_yolo,
            {"autosplit_train.txt": "./images/000.png\n001.png\n002.png", "autosplit_test.txt": "003.png"},
            "",
        ),
        (write_yolo, {"train.txt": "000\n001\n002", "test.txt": "003"}, "labels"),
        (
            write_yolo,
            {
                "a.txt": "000\n001\n002",
                "b.txt": "003",
                "data.yaml": "{names: [red, green], train: a.txt, val: a.txt, test: /far/b.txt}",
            },
            "data.yaml",
        ),
    ],
)
def test_lists_keep_test_images_out_of_training(write, files, given):
    expected = write(DATA, 4)
    for name, text in files.items():
        write_text(DATA / name, text)
    source = read(DATA / given)
    assert {split: boxes_of(source, split) for split in source.splits} == {"train": expected[:3], "test": expected[3:]}


def test_a_yaml_file_names_folders_keypoints_and_classes_that_differ_in_case():
    for part in ("a", "held"):
        write_yolo(DATA / "all" / part, 2)
    write_text(DATA / "data.yaml", "{names: [K, k], train: ../all/a/images, val: [all/held/images], kpt_shape: [2, 2]}")
    write_text(DATA / "all/held/labels/000.txt", "1 .5 .25 .5 .5 .45 .45 .55 .55")
    assert boxes_of(read(), "validation")[0] == [("k", 14, 0, 42, 20)]


def test_one_coco_file_takes_its_splits_from_the_folders():
    def move(content):
        for entry in content["images"]:
            entry["file_name"] = f"{'test' if entry['id'] else 'train'}/{entry['file_name']}"
            (DATA / entry["file_name"]).parent.mkdir(exist_ok=True)
            (DATA / "pictures" / Path(entry["file_name"]).name).rename(DATA / entry["file_name"])

    expected = write_coco(DATA, 3, move)
    assert [boxes_of(read(), split) for split in ("train", "test")] == [expected[:1], expected[1:]]


def test_copies_of_one_photo_are_held_out_together_and_each_split_gets_boxes():
    for index in range(36):
        name = f"photo{index // 3}_jpg.rf.{index}"
        save(np.full((8, 8), index, np.uint8), DATA / f"images/{name}.png")
        write_text(DATA / f"labels/{name}.txt", "0 .5 .5 .5 .5" * (index < 9))
    splits = load_training_data(read(), 0.1, LoadOptions()).splits
    assert sum(len({name.partition(".rf.")[0] for name in split.origins()}) for split in splits) == 12
    assert [split.class_counts(1).item() for split in splits] == [3, 3, 3]


def test_numbers_are_indices_among_names_that_only_look_like_numbers():
    write_yolo(DATA, 2)
    (DATA / "data.yaml").unlink()
    boxes = read().splits["train"].annotations
    assert [boxes.with_classes(names)[1].labels.tolist() for names in (("10", "0", "1"), ("0", "1", "5"))] == [
        [0, 1]
    ] * 2
