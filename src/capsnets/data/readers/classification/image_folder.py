"""A user's folder of image files, labelled by a table or by the folders that they lie in."""

from pathlib import Path

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.listing import Listing
from capsnets.data.files.tables import is_table_name
from capsnets.data.images.stores import ImageFiles
from capsnets.data.layouts.class_folders import class_folders_disagree
from capsnets.data.layouts.image_finder import ImageFinder
from capsnets.data.layouts.label_tables import find_label_tables, locate_images
from capsnets.data.readers.classification.class_folders import read_class_folders
from capsnets.data.readers.classification.label_table import read_label_tables
from capsnets.data.records import Records
from capsnets.utils.text import some_of


def read_image_folder(
    path: Path, label_column: str | None, group_column: str | None, bad: BadFiles
) -> tuple[dict[str, Records], list[str]]:
    """Return the splits of a folder or of a table, and notes on where the labels came from and on what is not used."""
    folder, listing = locate_images(path)
    if not listing.images and path.is_dir():
        return {}, []
    tables = find_label_tables(folder, listing) if path.is_dir() else [path]
    splits: dict[str, Records] = {}
    notes: list[str] = []
    if tables:
        splits, notes = read_label_tables(
            tables, ImageFinder(folder, listing.images), label_column, group_column, required=not path.is_dir(), bad=bad
        )
    if not splits:
        if label_column is not None:
            notes.append("The labels are the folders' names, since no table gives any.")
        if others := [name for name in listing.others if not is_table_name(name) or not notes]:
            notes.append(f"Not images, and not used: {some_of(others)}.")
        splits, folder_notes = read_class_folders(folder, listing.images, bad)
        return splits, notes + folder_notes

    labels: dict[str, object] = {}
    for records in splits.values():
        assert isinstance(records.images, ImageFiles)
        labels.update(zip(records.images.names, records.labels.tolist(), strict=True))
    is_chosen = not path.is_dir() or label_column is not None
    return splits, notes + check_tables_label_folder(folder, listing, tables, labels, is_chosen, bad)


def check_tables_label_folder(
    folder: Path, listing: Listing, tables: list[Path], labels: dict[str, object], is_chosen: bool, bad: BadFiles
) -> list[str]:
    """Refuse tables that contradict class folders, and return a note on any images that they leave out.

    Args:
        labels: what the tables say of each image.
        is_chosen: the user named the table or its column, which then wins over the folders.
    """
    if not is_chosen and class_folders_disagree(folder, labels):
        raise ValueError(
            f"{folder} has what look like class folders, but {some_of(table.name for table in tables)} labels their "
            "images otherwise. Give the table as the data to use its labels. To use the folders', keep only its "
            "columns of images and groups or, if it has no groups, move it away."
        )
    unlisted = [name for name in listing.images if name not in labels and name not in bad.skipped]
    return [f"Images that no row names, and that are not used: {some_of(unlisted, 2)}."] if unlisted else []
