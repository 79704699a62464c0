"""A user's folder of image files, labelled by a table or by the folders that they lie in."""

from pathlib import Path

from capsnets.data.class_folders import read_class_folders
from capsnets.data.files import split_named
from capsnets.data.label_table import read_label_tables
from capsnets.data.listing import Listing, list_files, some_of
from capsnets.data.records import Records
from capsnets.data.stores import ImageFiles

TABLE_SUFFIXES = (".csv", ".tsv")


def read_image_folder(path: Path, label_column: str | None) -> tuple[dict[str, Records], list[str]]:
    """The splits of a folder or of a table in one, and notes on the files that are not in them."""
    folder = path if path.is_dir() else path.parent
    listing = list_files(folder)
    if path.is_dir() and listing.images:
        folder, listing = _find_root(folder, listing)
    tables = [folder / name for name in _tables_in(listing)] if path.is_dir() else [path]
    splits = read_label_tables(tables, listing.images, label_column, required=not path.is_dir())
    if not splits:
        skipped = [f"Not images, and not used: {some_of(listing.others)}."] if listing.others else []
        return read_class_folders(folder, listing), skipped
    listed = {
        name for records in splits.values() if isinstance(records.images, ImageFiles) for name in records.images.names
    }
    unlisted = [name for name in listing.images if name not in listed]
    return splits, [f"Images that no row names, and that are not used: {some_of(unlisted, 2)}."] if unlisted else []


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
    return [name for name in listing.others if "/" not in name and name.lower().endswith(TABLE_SUFFIXES)]
