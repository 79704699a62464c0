"""A user's folder of image files, labelled by a table or by the folders that they lie in."""

from pathlib import Path

from capsnets.data.class_folders import place_images, read_class_folders
from capsnets.data.files import split_named
from capsnets.data.label_table import read_label_tables
from capsnets.data.listing import Listing, list_files, some_of
from capsnets.data.records import Records
from capsnets.data.sheet import ImageFinder
from capsnets.data.stores import ImageFiles

TABLE_SUFFIXES = (".csv", ".tsv")


def read_image_folder(path: Path, label_column: str | None) -> tuple[dict[str, Records], list[str]]:
    """The splits of a folder or of a table, and notes on where the labels came from and on what is not used."""
    folder = path if path.is_dir() else path.parent
    listing = list_files(folder)
    if not listing.images and not path.is_dir():  # as with labels/ beside images/
        listing = list_files(folder := folder.absolute().parent)
    elif listing.images and path.is_dir():
        folder, listing = _find_root(folder, listing)
    tables = [folder / name for name in _tables_in(listing)] if path.is_dir() else [path]
    splits: dict[str, Records] = {}
    if tables:
        splits, notes = read_label_tables(tables, ImageFinder(folder, listing.images), label_column, not path.is_dir())
    if not splits:
        notes = ["The labels are the folders' names, since no table gives any."] * (label_column is not None)
        notes += [f"Not images, and not used: {some_of(listing.others)}."] * bool(listing.others)
        return read_class_folders(folder, listing.images), notes

    labels = {
        name: label
        for images, own, *_ in splits.values()
        if isinstance(images, ImageFiles)
        for name, label in zip(images.names, own.tolist(), strict=True)
    }
    if path.is_dir() and label_column is None and _folders_disagree(folder, labels):
        raise ValueError(
            f"{folder} has what look like class folders, but {some_of(table.name for table in tables)} labels their "
            "images otherwise. Give the table as the data to use its labels, or move it away to use the folders'."
        )
    unlisted = [name for name in listing.images if name not in labels]
    return splits, notes + [f"Images that no row names, and that are not used: {some_of(unlisted, 2)}."] * bool(
        unlisted
    )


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
    tables = [name for name in listing.others if name.count("/") < 2 and name.lower().endswith(TABLE_SUFFIXES)]
    runs = [name for name in listing.others if name.endswith(".safetensors")]
    taken = {name.partition("/")[0] for name in (*listing.images, *runs)} if tables else set()
    return [name for name in tables if "/" not in name] or [
        name for name in tables if name.partition("/")[0] not in taken
    ]
