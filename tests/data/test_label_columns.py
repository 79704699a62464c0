import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.data.loading import open_source
from tests.files import encode, stripes

IMAGES, _ = stripes(3)


def write_parquet(folder, columns):
    """Each cell holds its column's name, so the labels show which column was read."""
    cells = {"img": [encode(image) for image in IMAGES]} | {name: [name] * len(IMAGES) for name in columns}
    pq.write_table(pa.table(cells), folder / "train.parquet")


def write_csv(folder, columns):
    Image.new("L", (4, 4)).save(folder / "a.png")
    cells = [f"{name}!" for name in columns]  # A row that equals the header would be skipped.
    (folder / "labels.csv").write_text(f"image,{','.join(columns)}\na.png,{','.join(cells)}\n")


@pytest.mark.parametrize(
    ("write", "columns", "chosen"),
    [
        *((write, ["coarse_label", "fine_label"], "fine_label") for write in (write_parquet, write_csv)),
        *((write, ["fine_label", "Label"], "Label") for write in (write_parquet, write_csv)),
        *((write, ["age", "Diagnosis"], "Diagnosis") for write in (write_parquet, write_csv)),
        *((write, ["age", "Class Name"], "Class Name") for write in (write_parquet, write_csv)),
        (write_parquet, ["class", "labels", "fine_label"], "fine_label"),
        (write_parquet, ["category", "class", "labels"], "labels"),
        (write_parquet, ["_label", "category", "class"], "class"),
        (write_csv, ["fine_label", "class"], "class"),
        (write_csv, ["kind"], "kind"),
    ],
)
def test_which_column_holds_the_labels(tmp_path, write, columns, chosen):
    write(tmp_path, columns)
    assert open_source(tmp_path).splits["train"].labels[0].removesuffix("!") == chosen


@pytest.mark.parametrize(("write", "columns"), [(write_parquet, ["species", "breed"]), (write_csv, ["label", "class"])])
def test_rival_label_columns_need_a_choice(tmp_path, write, columns):
    write(tmp_path, columns)
    with pytest.raises(ValueError, match="--label-column"):
        open_source(tmp_path)
    assert open_source(tmp_path, columns[1]).splits["train"].labels[0].removesuffix("!") == columns[1]
