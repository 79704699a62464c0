"""A user's folder of image files, labelled by a table or by the folders that they lie in."""

from contextlib import suppress
from pathlib import Path

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.listing import Listing, list_files
from capsnets.data.files.sheet import LABEL_COLUMNS, ImageFinder, is_table_name, read_sheet
from capsnets.data.images.stores import ImageFiles
from capsnets.data.layouts.split_names import split_named
from capsnets.data.readers.classification.class_folders import place_images, read_class_folders
from capsnets.data.readers.classification.label_table import read_label_tables
from capsnets.data.readers.classification.pixel_table import is_pixel_table
from capsnets.data.records import Records
from capsnets.utils.text import some_of

_BOX_COLUMNS = {"xmin", "x1", "bbox"}


def read_image_folder(
    path: Path, label_column: str | None, group_column: str | None, bad: BadFiles
) -> tuple[dict[str, Records], list[str]]:
    """The splits of a folder or of a table, and notes on where the labels came from and on what is not used."""
    folder = path if path.is_dir() else path.parent
    listing = list_files(folder)
    if not listing.images and not path.is_dir():  # as with labels/ beside images/
        listing = list_files(folder := folder.absolute().parent)
    elif listing.images and path.is_dir():
        folder, listing = _find_root(folder, listing)
    if not listing.images and path.is_dir():
        return {}, []
    tables = _label_tables(folder, listing) if path.is_dir() else [path]
    splits, notes = dict[str, Records](), list[str]()
    if tables:
        splits, notes = read_label_tables(
            tables, ImageFinder(folder, listing.images), label_column, group_column, not path.is_dir(), bad
        )
    if not splits:
        if label_column is not None:
            notes.append("The labels are the folders' names, since no table gives any.")
        if others := [name for name in listing.others if not is_table_name(name) or not notes]:
            notes.append(f"Not images, and not used: {some_of(others)}.")
        splits, left_out = read_class_folders(folder, listing.images, bad)
        return splits, notes + left_out

    labels = {
        name: label
        for images, own, *_ in splits.values()
        if isinstance(images, ImageFiles)
        for name, label in zip(images.names, own.tolist(), strict=True)
    }
    if path.is_dir() and label_column is None and _folders_disagree(folder, labels):
        raise ValueError(
            f"{folder} has what look like class folders, but {some_of(table.name for table in tables)} labels their "
            "images otherwise. Give the table as the data to use its labels. To use the folders', keep only its "
            "columns of images and groups or, if it has no groups, move it away."
        )
    unlisted = [name for name in listing.images if name not in labels and name not in bad.skipped]
    return splits, notes + [f"Images that no row names, and that are not used: {some_of(unlisted, 2)}."] * bool(
        unlisted
    )


def has_label_table(folder: Path, listing: Listing) -> bool:
    """Whether a table in `folder` gives its images a column that is called as labels are."""
    folder, listing = _find_root(folder, listing)
    for table in _label_tables(folder, listing):
        with suppress(ValueError):
            sheet = read_sheet(table, ImageFinder(folder, listing.images), required=False)
            if sheet and any(key in LABEL_COLUMNS for key in sheet.keys) and not _BOX_COLUMNS.intersection(sheet.keys):
                return True
    return False


def _label_tables(folder: Path, listing: Listing) -> list[Path]:
    return [folder / name for name in _tables_in(listing) if not is_pixel_table(folder / name)]


def _folders_disagree(folder: Path, labels: dict[str, object]) -> bool:
    try:
        classes = [name for _, name in place_images(folder, list(labels))]
    except ValueError:  # then they are no class folders
        return False
    pairs = set(zip(classes, labels.values(), strict=True))
    return all(classes) and len({*classes}) > 1 and not len(pairs) == len({*classes}) == len({*labels.values()})


def _find_root(folder: Path, listing: Listing) -> tuple[Path, Listing]:
    """Step into a folder that holds all the images, as an unpacked archive's does, if it has folders or a table."""
    top, _, _ = listing.images[0].partition("/")
    if split_named(top) or not all(name.startswith(f"{top}/") for name in listing.images) or _tables_in(listing):
        return folder, listing
    inner = Listing(*([name[len(top) + 1 :] for name in names if name.startswith(f"{top}/")] for names in listing))
    if _tables_in(inner) or any("/" in name for name in inner.images):
        return _find_root(folder / top, inner)
    return folder, listing


def _tables_in(listing: Listing) -> list[str]:
    """Those at the top or, failing that, in a folder there that has no images and is no run's."""
    tables = [name for name in listing.others if name.count("/") < 2 and is_table_name(name)]
    runs = [name for name in listing.others if name.endswith(".safetensors")]
    taken = {name.partition("/")[0] for name in (*listing.images, *runs)} if tables else set()
    return [name for name in tables if "/" not in name] or [
        name for name in tables if name.partition("/")[0] not in taken
    ]
