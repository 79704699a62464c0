"""Finding the tables that label a folder's images, and the folder that those images lie in."""

from contextlib import suppress
from pathlib import Path

from capsnets.data.files.listing import Listing, find_files, list_files
from capsnets.data.files.names import name_key
from capsnets.data.files.tables import first_rows, is_table_name
from capsnets.data.layouts.column_names import is_label_column, is_pixel_header
from capsnets.data.layouts.image_finder import ImageFinder
from capsnets.data.layouts.sheet import read_sheet
from capsnets.data.layouts.split_names import split_named

_BOX_COLUMNS = {"xmin", "x1", "bbox"}


def locate_images(path: Path) -> tuple[Path, Listing]:
    """Return the folder with the images of a data set, and its files. `path` is a folder or a table."""
    if path.is_dir():
        listing = list_files(path)
        return _step_into_wrapper(path, listing) if listing.images else (path, listing)
    listing = list_files(path.parent)
    if listing.images:
        return path.parent, listing
    folder = path.parent.absolute().parent  # The table may lie in a folder such as labels/, beside images/.
    return folder, list_files(folder)


def find_label_tables(folder: Path, listing: Listing) -> list[Path]:
    """Return the tables in `folder` that may label its images."""
    return [folder / name for name in _tables_in(listing) if not is_pixel_table(folder / name)]


def has_label_table(folder: Path, listing: Listing) -> bool:
    """Whether a table in `folder` names its images, and has a label column but no columns of boxes."""
    folder, listing = _step_into_wrapper(folder, listing)
    for table in find_label_tables(folder, listing):
        with suppress(ValueError):
            sheet = read_sheet(table, ImageFinder(folder, listing.images), required=False)
            if sheet and any(map(is_label_column, sheet.header)) and _BOX_COLUMNS.isdisjoint(sheet.keys):
                return True
    return False


def is_pixel_table(path: Path) -> bool:
    """Whether the table holds the images themselves, with a column for each pixel."""
    return any(map(is_pixel_header, first_rows(path)))


def find_pixel_tables(path: Path) -> list[Path]:
    """Return the tables of pixels in a folder, or `path` itself if it is one."""
    if path.is_dir():
        return list(filter(is_pixel_table, find_files(path, is_table_name)))
    return [path] if is_table_name(path.name) and is_pixel_table(path) else []


def split_of_labeled_image(name: str, label: str) -> str | None:
    """Return the split of the outermost split folder in an image's path. A folder named as its label is not one."""
    for folder in name.split("/")[:-1]:
        if name_key(folder) != name_key(label) and (split := split_named(folder)):
            return split
    return None


def _step_into_wrapper(folder: Path, listing: Listing) -> tuple[Path, Listing]:
    """Step into a folder that holds all the images, as an unpacked archive's does, if it has folders or a table."""
    top = listing.images[0].partition("/")[0]
    prefix = f"{top}/"
    if split_named(top) or not all(name.startswith(prefix) for name in listing.images) or _tables_in(listing):
        return folder, listing
    inner = Listing(
        [name.removeprefix(prefix) for name in listing.images],
        [name.removeprefix(prefix) for name in listing.others if name.startswith(prefix)],
    )
    if _tables_in(inner) or any("/" in name for name in inner.images):
        return _step_into_wrapper(folder / top, inner)
    return folder, listing


def _tables_in(listing: Listing) -> list[str]:
    """Return the tables at the top or, failing that, those in a subfolder that holds neither images nor weights."""
    tables = [name for name in listing.others if name.count("/") < 2 and is_table_name(name)]
    at_top = [name for name in tables if "/" not in name]
    if at_top or not tables:
        return at_top
    weights = [name for name in listing.others if name.endswith(".safetensors")]
    excluded = {name.partition("/")[0] for name in (*listing.images, *weights)}
    return [name for name in tables if name.partition("/")[0] not in excluded]
