"""CSV files of labels, as spreadsheets save them."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from tests.data.loading import content, expected_content, load, open_source
from tests.files import stripes, write_class_folders

IMAGES, LABELS = stripes(12)
NAMES = ("level, wide", "plain", "très upright")
ROWS = [(f"{index:03}", NAMES[label]) for index, label in enumerate(LABELS)]


@pytest.fixture(autouse=True)
def _photos(_isolated):
    Path("photos/images").mkdir(parents=True)
    for (name, _), image in zip(ROWS, IMAGES, strict=True):
        Image.fromarray(image).save(f"photos/images/img {name}.png")


def table(
    header="file,label", row='images/img {}.png,"{}"', above="", below="", end="\n", rows=ROWS, name="labels.csv"
):
    lines = [*[header] * bool(header), *(row.format(*cells) for cells in rows)]
    Path("photos", name).write_text(above + "".join(line + end for line in lines) + below, "utf-8", newline="")


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"above": "\N{BYTE ORDER MARK}", "end": "\r\n"},
        {"end": "\r"},
        {"header": "file;label", "row": "images/img {}.png;{}"},
        {"header": "File Name\tClass", "row": "img {}.png\t{}", "name": "Labels.TSV"},
        {"above": "Stripes, May 2024\nexported by me,,\n,,\n", "end": ",\n\n", "below": ",,\n"},
        {"above": "sep=;\n", "header": "Bild;Klasse", "row": "img {};{}"},
        {"header": ""},
        {"header": ",file,pattern", "row": '{0},img {0},"{1}"'},
        {"header": "", "above": "My labels\n"},
        {"header": " DX , Image_ID ,age", "row": ' "{1}", IMG {0} ,70'},
        {"row": 'C:\\Users\\me\\photos\\Images\\img {}.PNG,"{}"'},
        {"rows": ROWS[::-1] + ROWS[:1], "below": "file,label\n"},
    ],
    ids=repr,
)
def test_tables_as_people_save_them(form):
    table(**form)
    for data in ("photos", f"photos/{form.get('name', 'labels.csv')}"):
        assert content(load(data)) == expected_content(IMAGES, LABELS, NAMES)


def test_numbered_images_row_numbers_and_numeric_labels():
    for index in range(12):
        Path(f"photos/images/img {index:03}.png").rename(f"photos/images/{index}.png")
    table(",id,target", "{},{},{}", rows=[(row, 11 - row, f"{LABELS[11 - row] * 5}.0") for row in range(12)])
    data = load("photos")
    assert data.classes == ("0", "5", "10")
    assert content(data) == expected_content(IMAGES, LABELS, data.classes)


@pytest.mark.parametrize("way", ["column", "files", "folders"])
def test_splits(way):
    splits = ["Train"] * 9 + ["TEST"] * 3
    if way == "column":
        table(
            "id,lesion,Usage,diagnosis",
            'img {0},L{0},{2},"{1}"',
            rows=[(*row, split) for row, split in zip(ROWS, splits, strict=True)],
        )
    elif way == "files":
        table(rows=ROWS[:9], name="train.csv")
        table(rows=ROWS[9:], name="test_labels.csv")
    else:
        for (name, _), split in zip(ROWS, splits, strict=True):
            Path("photos", split).mkdir(exist_ok=True)
            shutil.move(f"photos/images/img {name}.png", f"photos/{split}")
        table(row='img {},"{}"')
    data = load("photos")
    assert content(data, data.test) == expected_content(IMAGES[9:], LABELS[9:], NAMES)


def test_the_label_column_can_be_chosen():
    table("file,pattern,size", 'img {},"{}",big')
    with pytest.raises(ValueError, match="Give one of 'pattern', 'size' as --label-column"):
        load("photos")
    assert load("photos", "Pattern").classes == NAMES


def test_images_without_a_row_are_reported():
    table(rows=ROWS[1:])
    assert open_source("photos").notes == [
        "The labels are column label of labels.csv.",
        "Images that no row names, and that are not used: images/img 000.png.",
    ]


def test_a_table_may_have_a_folder_of_its_own():
    Path("photos/labels").mkdir()
    table(name="labels/all.csv")
    for data in ("photos", "photos/labels/all.csv"):
        assert content(load(data)) == expected_content(IMAGES, LABELS, NAMES)


def test_a_table_that_contradicts_the_class_folders_must_be_asked_for():
    rows = write_class_folders(Path("sorted"), IMAGES, LABELS)
    Path("sorted/credits.csv").write_text(
        "file,by\n" + "".join(f"{name},{'AB'[n % 2]}\n" for n, (name, _) in enumerate(rows))
    )
    with pytest.raises(ValueError, match=r"credits\.csv labels their images otherwise"):
        load("sorted")
    assert load("sorted/credits.csv").classes == ("A", "B")


def test_a_table_about_something_else_leaves_class_folders_alone():
    write_class_folders(Path("sorted"), IMAGES, LABELS)
    Path("sorted/costs.csv").write_text("month,euros,cents\nMay,001,002\n")
    assert content(load("sorted")) == expected_content(IMAGES, LABELS)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"rows": [("gone", "plain"), *ROWS]}, r"Line 2 of .* names 'images/img gone.png', but there is no such image"),
        ({"rows": [("gone", "plain"), *ROWS], "header": "", "row": 'img {},"{}"'}, "Line 1 of .* names 'img gone'"),
        ({"below": "other/img 000.png,plain\n"}, "no such image"),
        ({"below": "img 000,plain\n"}, "Line 2 of .* and Line 14 of .* different labels"),
        ({"rows": [("000", ""), *ROWS[1:]]}, "Line 2 of .* has no label"),
        ({"rows": [("000", "#N/A"), *ROWS[1:]]}, "only '#N/A' as its label"),
        ({"rows": [("000", "Plain"), *ROWS[1:]]}, "the classes 'Plain' and 'plain'"),
        ({"row": "img {},{}"}, "Line 2 of .* has 3 cells, not 2. Quote"),
        ({"row": 'photo {},"{}"'}, "No column of .* names an image"),
        ({"header": "file", "row": "img {}"}, "names images but has no labels"),
        ({"header": "file,label,split", "row": 'img {},"{}",2'}, "has the split '2'"),
        ({"rows": ROWS[1::3], "row": "img {},{}", "below": 'img 000,"a\nimg 002,b\n'}, "unclosed quote"),
        ({"below": "\0"}, "is not UTF-8 text"),
    ],
)
def test_unclear_tables_are_explained(form, message):
    table(**form)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load("photos")


def test_one_name_for_two_images_and_two_tables_for_one_set_are_refused():
    table(row='img {},"{}"')
    table(name="copy.csv")
    with pytest.raises(ValueError, match="all name images"):
        load("photos")
    shutil.copytree("photos/images", "photos/masks")
    with pytest.raises(ValueError, match=r"could be images/img 000\.png, masks/img 000\.png"):
        load("photos/labels.csv")
