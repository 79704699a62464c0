"""Tags in the forms that people write them, and telling them from classes."""

import itertools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from capsnets.data import Records, register_format
from capsnets.data.labels import find_classes
from capsnets.data.layouts.tag_cells import judge_cells
from capsnets.data.readers.multilabel.guess import has_tags
from capsnets.data.splitting.holdout import divide
from capsnets.settings import DataSettings
from tests.data.loading import open_source
from tests.data.tagged import TAGS, names_of, tagged, write_tags
from tests.files import encode

IMAGES, MARKS = tagged(16)
LISTS = names_of(MARKS)
NUMBERS = ("0", "1", "2")


@pytest.fixture
def table():
    """Writes the table from a header and a function from an image's tags to its row, or to several."""
    write_tags(Path("set"), 16)

    def write(header, cells, lists=LISTS, name="tags.csv", first=0):
        lines = [header] if header else []
        for index, names in enumerate(lists, first):
            rows = cells(names)
            lines += [f"{index:03}.png,{row}" for row in ([rows] if isinstance(rows, str) else rows)]
        Path("set", name).write_text("\n".join(lines) + "\n", "utf-8")

    return write


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


def joined(separator):
    return lambda names: quoted(separator.join(names))


def columns(yes="1", no="0"):
    return lambda names: ",".join(yes if tag in names else no for tag in TAGS)


def read(data, label_column=None, split="train", **options):
    tags = open_source(data, label_column, "multilabel", **options).splits[split].annotations
    return tags.classes, tags.marks.tolist()


def is_tags(data, **options):
    return has_tags(data, DataSettings(**options))


MULTI_HOT = "image," + ",".join(TAGS)
PLAIN_FORMS = {
    **{repr(text): ("image,labels", joined(text)) for text in ("|", " | ", ";", ",", ", ", " ", "+", "/", "\n", "、")},
    "mixed separators": ("image,tags", lambda names: joined(";" if "bright" in names else ",")(names)),
    "a trailing bar": ("image,tags", lambda names: "".join(f"{name}|" for name in names)),
    "Python": ("image,tags", lambda names: quoted(repr(names))),
    "tuples": ("image,tags", lambda names: quoted(repr(tuple(names)))),
    "sets": ("image,tags", lambda names: quoted(repr(set(names)))),
    "JSON": ("image,tags", lambda names: quoted(json.dumps(names))),
    "NumPy": ("image,tags", lambda names: str(np.array(names))),
    "NumPy's scalars": ("image,tags", lambda names: quoted(repr(list(np.array(names))))),
    "R": ("image,tags", lambda names: quoted(f"c({json.dumps(names)[1:-1]})" if names else "character(0)")),
    "PostgreSQL": ("image,tags", lambda names: quoted("{" + ",".join(names) + "}")),
    "Label Studio": (
        "image,choice",
        lambda names: quoted(json.dumps({"choices": names}) if len(names) > 1 else "".join(names)),
    ),
    "no header": ("", joined("|")),
    "NIH": ("Image Index,Finding Labels,Patient Age", lambda names: "|".join(names) + ",58"),
    "rows": ("image,label", lambda names: names or [""]),
    "0 and 1": (MULTI_HOT, columns()),
    "floats": (MULTI_HOT, columns("1.0", "0.0")),
    "booleans": (MULTI_HOT, columns("TRUE", "False")),
    "yes and no": (MULTI_HOT, columns("Yes", "no")),
    "crosses": (MULTI_HOT, columns("x", "")),
    "CelebA": (MULTI_HOT, columns("1", "-1")),
}


@pytest.mark.parametrize("form", PLAIN_FORMS)
def test_plain_tags_are_recognized_and_read(table, form):
    table(*PLAIN_FORMS[form])
    assert is_tags("set")
    assert read("set") == read("set/tags.csv") == (TAGS, MARKS.tolist())


@pytest.mark.parametrize(
    "cell",
    [
        lambda marks: " ".join(map(str, np.flatnonzero(marks))),
        lambda marks: quoted(str(np.flatnonzero(marks).tolist())),
        lambda marks: quoted(str(marks.astype(int).tolist())),
        lambda marks: str(marks.astype(float)),
    ],
)
def test_numbered_tags(table, cell):
    table("image,target", cell, MARKS)
    assert is_tags("set")
    assert read("set") == (NUMBERS, MARKS.tolist())


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("image,tag1,tag2,tag3", lambda names: ",".join([*names, "NA", "", ""][:3])),
        (f"{MULTI_HOT},age", lambda names: f"{columns()(names)},70"),
    ],
)
def test_unclear_columns_name_the_flag(table, header, cells):
    table(header, cells)
    assert not is_tags("set")
    with pytest.raises(ValueError, match="--task multilabel"):
        open_source("set")
    assert read("set") == (TAGS, MARKS.tolist())


def test_columns_can_be_chosen(table):
    table(MULTI_HOT, columns())
    assert is_tags("set", label_column="upright, Bright")
    assert read("set", "upright, Bright") == (("bright", "upright"), MARKS[:, ::2].tolist())


@pytest.mark.parametrize(
    "classes",
    [
        ["level, wide", "plain", "très upright"],
        ["carcinoma, ductal", "carcinoma, lobular", "normal"],
        ["pneumonia", "pneumonia, viral", "pneumonia, bacterial", "normal"],
        ["pneumonia", "viral pneumonia", "bacterial pneumonia", "normal"],
        [f"{plant}, {state}" for plant in ("apple", "grape", "corn") for state in ("healthy", "rust", "scab")],
        [f"{rank} of {suit}" for rank in "A23456789JQK" for suit in ("clubs", "hearts", "spades")] + ["joker"],
        ["cat", "wild cat", "dog", "wild dog"],
        ["T-shirt/top", "Ankle boot", "Shirt", "salt & pepper"],
        ["3+3", "3+4", "4+3", "4+4", "0+0"],
        ["0,0", "1,0", "2,0"],
        ["0,5", "1", "1,5", "5"],
        ["(0, 10]", "(10, 20]", "(20, 30]"],
        ["['cat']", "['dog']"],
        ["nevus (blue, deep)", "nevus (blue)", "nevus"],
    ],
    ids=lambda classes: classes[0],
)
def test_class_names_are_not_taken_for_tags(classes):
    assert judge_cells(classes) == ("classes", ())


@pytest.mark.parametrize(
    "labels",
    [
        ["animal|cat", "animal|dog", "plant|oak"] * 20,
        ["cat", "dog"] * 30 + ["cat|dog"],
        ["cat", "dog", "cat and dog"] * 20,
        ["1;2", "2;3", "1;3"] * 20,
        ["I", "II", "III", "IV", "I/II", "II/III", "III/IV"] * 9,
        ["none", "mild", "moderate", "severe", "none/mild", "mild/moderate", "moderate/severe"] * 9,
        ["yellow", "green", "blue", "red", "yellow green", "blue green", "yellow red", "very pale blue"] * 9,
        ["0/0", "0/1", "1/1"] * 20,
        ["0|0", "0|1", "1|1"] * 20,
        ["0|0", "0|1", "1|1", "."] * 20,
        ["0,0", "0,1", "1,0", "1,1"] * 20,
    ],
)
def test_labels_that_could_be_either_name_the_flag(labels):
    with pytest.raises(ValueError, match=r"--task classification .* --task multilabel"):
        is_tags((labels, labels))


@given(st.integers(0, 2**32 - 1), st.integers(3, 30), st.sampled_from(["|", ";", ",", ", ", " "]))
@settings(max_examples=20)
def test_random_tags_never_pass_for_classes(seed, count, separator):
    random = np.random.default_rng(seed)
    marks = random.random((300, count)) < random.uniform(0.8, 2.5) / count
    cells = [separator.join(names) for names in names_of(marks, [f"tag{index}" for index in range(count)])]
    assert judge_cells(cells) == ("tags", (separator[0],))


def test_vectors_without_brackets_need_the_task(table):
    table("image,target", lambda marks: " ".join(map(str, marks.astype(int))), MARKS)
    with pytest.raises(ValueError, match="--task multilabel"):
        is_tags("set")
    assert read("set") == (NUMBERS, MARKS.tolist())


def test_pairs_are_plain_in_a_column_of_tags(table):
    pairs = MARKS[~MARKS.all(1)]
    table("image,tags", joined("/"), names_of(pairs))
    assert is_tags("set")
    assert read("set") == (TAGS, pairs.tolist())


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["clear primary", "clear primary water", "agriculture clear primary", "haze primary", "cloudy"], " "),
        *(
            ([f"sea{mark}sunset", f"desert{mark}tree", f"city{mark}night", "city"], mark)
            for mark in ("/", " ", " and ")
        ),
        (["sea,sunset", "sea,mountain", "desert,sunset", "desert,tree", "city"], ","),
    ],
)
def test_a_column_of_tags_never_gives_a_class_for_each_mix(table, cells, separator):
    table("image,tags", quoted, cells)
    pq.write_table(pa.table({"image": list(map(encode, IMAGES[: len(cells)])), "tags": cells}), "train.parquet")
    for data in ("set", "train.parquet"):
        with pytest.raises(ValueError, match="--task multilabel"):
            is_tags(data)
        classes, marks = read(data)
        assert names_of(marks, classes) == [sorted(cell.split(separator)) for cell in cells]


@pytest.mark.parametrize("cells", [["sea/sunset", "desert/tree", "city"], ["Pleural Effusion", "Edema", "No Finding"]])
def test_whole_cells_are_not_trained_on_as_tags_unasked(table, cells):
    table("image,tags", quoted, cells)
    for data in ("set", (IMAGES[:3], cells)):
        source = open_source(data, task="multilabel")
        with pytest.raises(ValueError, match=r"Join tags with '\|'.*--task classification"):
            find_classes(source)
        assert source.splits["train"].annotations.with_classes(tuple(cells)).marks.tolist() == np.eye(3).tolist()
    table("image,tags", lambda cell: f"{cell}|", cells)
    assert find_classes(open_source("set", task="multilabel")) == tuple(sorted(cells))


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("Yes", "no"), ("x", ""), ("1", "-1"), ("present", "absent")])
def test_rows_of_absent_tags_are_refused(table, yes, no):
    def rows(names):
        return [f"{tag},{yes if tag in names else no}" for tag in TAGS]

    table("image,label,present", rows)
    with pytest.raises(ValueError, match=r"column 'present' .* both yes and no .*--task multilabel"):
        read("set")
    table("ImageID,Source,LabelName,Confidence", lambda names: [f"verification,{row}" for row in rows(names)])
    with pytest.raises(ValueError, match="column 'Confidence'"):
        read("set", "LabelName")


def test_rows_may_have_facts_about_their_image(table):
    table("image,label,smoker", lambda names: [f"{name},{len(names) % 2}" for name in names or [""]])
    assert read("set") == (TAGS, MARKS.tolist())


@pytest.mark.parametrize("flag", ["is_test", "is_train", "Test", "in validation set", "holdout"])
def test_split_flags_are_never_tags(table, flag):
    table(f"{MULTI_HOT},{flag}", lambda names: f"{columns()(names)},{len(names) % 2}")
    for attempt in (is_tags, read, lambda data: read(data, "bright,level")):
        with pytest.raises(ValueError, match=f"column '{flag}' .* mark a split.*--task multilabel.*column `split`"):
            attempt("set")
    table(f"{MULTI_HOT},{flag},split", lambda names: f"{columns()(names)},{len(names) % 2},train")
    assert read("set") == (TAGS, MARKS.tolist())


@pytest.mark.parametrize(
    "titles",
    ["rater1,rater2,rater3", "Reader A,Reader B,Reader C", "annotator_1_ok,annotator_2_ok,sharp", "bus,car,train"],
)
def test_marks_that_may_be_no_tags_need_the_task(table, titles):
    table(f"image,{titles}", columns())
    with pytest.raises(ValueError, match=r"The columns? '.*--task multilabel"):
        is_tags("set")
    assert read("set") == (tuple(titles.split(",")), MARKS.tolist())


def test_a_table_of_pixels_has_no_tags():
    def write(labels):
        rows = [["label", *(f"pixel{n}" for n in range(16))], *([label, *"1" * 16] for label in labels)]
        Path("train.csv").write_text("".join(",".join(row) + "\n" for row in rows))

    write(["a", "b", "a|b"] * 4)
    for data, attempt in itertools.product(("train.csv", "."), (is_tags, read)):
        with pytest.raises(ValueError, match="A table of pixels gives each image one class, which is --task classif"):
            attempt(data)
    assert find_classes(open_source("train.csv")) == ("a", "a|b", "b")
    write(["a", "b"] * 4)
    assert not is_tags("train.csv")


def test_rows_of_several_raters_are_no_tags(table):
    table("image,label", lambda names: ["cat", "dog" if "level" in names else "cat"])
    assert not is_tags("set")
    with pytest.raises(ValueError, match=r"different labels.*--task multilabel"):
        open_source("set")


def test_names_keep_their_commas_and_spaces_beside_bars(table):
    names = ("Pleural Effusion", "level, wide", "sea lion")
    table("image,tags", joined("|"), names_of(MARKS, names))
    assert read("set") == (names, MARKS.tolist())
    table("image,tags", joined("|"), [[name] for name in names])  # Only the model's names show how to cut these.
    tags = open_source("set", task="multilabel").splits["train"].annotations
    assert tags.with_classes(names).marks.tolist() == np.eye(3, dtype=bool).tolist()


def test_tables_for_each_split_and_a_competitions_test_table(table):
    Path("set/tags.csv").unlink()
    table(MULTI_HOT, columns("1", ""), LISTS[:8], "train.csv")
    table(MULTI_HOT, columns("1", ""), LISTS[8:12], "val.csv", first=8)  # Its last column is empty.
    table("image", lambda _: "", LISTS[12:], "test.csv", first=12)
    assert is_tags("set")
    splits = open_source("set", task="multilabel").splits
    assert splits.keys() == {"train", "validation"}
    assert splits["validation"].annotations.with_classes(TAGS).marks.tolist() == MARKS[8:12].tolist()


def test_a_tag_called_lesion_gives_no_groups(table):
    table("image,bright,lesion,upright,patient", lambda names: f"{columns()(names)},{len(names)}")
    assert is_tags("set")
    assert list(open_source("set", task="multilabel").splits["train"].groups) == ["patient"]


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("image,tags", lambda names: "|".join(names) or "#N/A", "Line 2 of .* marks a missing value"),
        (MULTI_HOT, lambda names: columns()(names).replace("1,1,1", "1,-1,1"), "Line 9 of .* '-1' for the tag 'level'"),
        (MULTI_HOT, lambda names: [columns()(names), "1,1,1"], "Line 2 of .* and Line 3 of .* different tags"),
        ("image,tags", lambda names: "|".join(names).capitalize(), "the classes 'Level' and 'level'"),
        ("image,tags,category", lambda names: "|".join(names) + ",a", "'tags', 'category' as --label-column"),
        ("image,bright,level,level", columns(), "two columns for one tag"),
        ("image,tags", lambda names: "level" if names else "", "the one class 'level'"),
    ],
)
def test_bad_tables_are_explained(table, header, cells, message):
    table(header, cells)
    with pytest.raises(ValueError, match=message):
        find_classes(open_source("set", task="multilabel"))


def test_a_bad_row_takes_its_whole_image_out(table):
    table("image,label", lambda names: [*names, "NA"] if len(names) == 3 else names or [""])
    assert read("set", skip_bad=True) == (TAGS, MARKS[~MARKS.all(1)].tolist())


def test_other_data_is_matched_to_a_models_tags():
    def marks(values, classes):
        tags = open_source((IMAGES, values), task="multilabel").splits["train"].annotations
        return tags.with_classes(classes).marks.tolist()

    assert marks(LISTS, ("Upright", "level", "bright", "x")) == np.c_[MARKS[:, ::-1], [False] * 16].tolist()
    assert marks(MARKS, TAGS) == MARKS.tolist()
    with pytest.raises(ValueError, match="the class 'upright', which is not among"):
        marks(LISTS, TAGS[:2])
    with pytest.raises(ValueError, match="has 3 columns of tags, but needs 4"):
        marks(MARKS, (*TAGS, "x"))


def test_a_missing_column_is_not_taken_for_zeros(table):
    table(MULTI_HOT, columns())
    with pytest.raises(ValueError, match="no column for the model's tags wide"):
        open_source("set", task="multilabel").splits["train"].annotations.with_classes((*TAGS, "wide"))


class Named(list):
    classes = TAGS


INDICES = [np.flatnonzero(row).tolist() for row in MARKS]


@pytest.mark.parametrize(
    ("data", "classes"),
    [
        ((IMAGES, MARKS), NUMBERS),
        ((IMAGES, torch.tensor(MARKS).float()), NUMBERS),
        ((IMAGES, MARKS.astype(int).tolist()), NUMBERS),
        ((IMAGES, INDICES), NUMBERS),
        ((IMAGES, LISTS), TAGS),
        ((IMAGES, list(map(set, LISTS))), TAGS),
        ((IMAGES, list(map("|".join, LISTS))), TAGS),
        (Named(zip(IMAGES, torch.tensor(MARKS), strict=True)), TAGS),
        (Named({"image": image, "labels": row} for image, row in zip(IMAGES, INDICES, strict=True)), TAGS),
    ],
)
def test_python_objects(data, classes):
    assert is_tags(data)
    assert read(data) == (classes, MARKS.tolist())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (MARKS * 0.5, "has 0.5 among its tags"),
        (np.where(MARKS, 1, np.nan), "has nan among its tags"),
        ([None, *LISTS[1:]], "item 0 of the data must be a vector"),
        ([[-1], *INDICES[1:]], "item 0 of the data must be a vector"),
    ],
)
def test_bad_python_objects_are_explained(values, message):
    with pytest.raises(ValueError, match=message):
        read((IMAGES, values))


def test_archives():
    np.savez("set.npz", train_images=IMAGES, train_labels=MARKS.astype("u1"))
    assert is_tags("set.npz")
    assert read(".") == (NUMBERS, MARKS.tolist())
    np.savez("set.npz", x_train=IMAGES, y_train=MARKS, classes=TAGS)
    assert read("set.npz") == (TAGS, MARKS.tolist())
    np.savez("set.npz", x_train=IMAGES, y_train=np.eye(4)[np.arange(16) % 4])
    assert not is_tags("set.npz")


@pytest.mark.parametrize("cells", [LISTS, list(map("|".join, LISTS)), INDICES, MARKS.astype(int).tolist()])
def test_parquet(cells):
    features = {"labels": {"_type": "List", "feature": {"_type": "ClassLabel", "names": TAGS}}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"image": list(map(encode, IMAGES)), "labels": cells}, metadata=metadata), "train.parquet")
    assert is_tags(".")
    assert read("train.parquet") == (TAGS, MARKS.tolist())


def test_a_registered_format(registries):
    register_format("multilabel", "mine")(lambda *_: {"train": Records(IMAGES[..., None], MARKS, TAGS)})
    assert read(".") == (TAGS, MARKS.tolist())


@pytest.mark.parametrize("group_size", [1, 3])
def test_held_out_splits_have_every_tag_and_whole_groups(group_size):
    random = np.random.default_rng(0)
    marks = random.random((1200, 6)) < [0.5, 0.3, 0.1, 0.03, 0.01, 0.01]
    images, groups = random.integers(0, 256, (1200, 3, 3), np.uint8), np.arange(1200) // group_size
    parts = divide(open_source((images, marks), task="multilabel", groups=groups), 0.1).parts
    for split in ("validation", "test"):
        held = marks[parts[split].rows]
        assert held.any(0).all()
        assert not held.any(1).all()
        np.testing.assert_allclose(held.sum(0), 0.1 * marks.sum(0), rtol=0.2, atol=2)
    for first, second in itertools.combinations(parts.values(), 2):
        assert set(groups[first.rows]).isdisjoint(groups[second.rows])
