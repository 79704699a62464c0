"""Warning about photos with an EXIF rotation, whose masks or boxes may not have been rotated with them."""

from capsnets.data.images.decoding import read_header
from capsnets.data.images.stores import ImageFiles
from capsnets.data.records import Records
from capsnets.utils.text import some_of


def describe_rotated_images(splits: dict[str, Records]) -> list[str]:
    """Return a note if any are rotated, since annotation tools differ on whether they apply that."""
    stores = [records.images for records in splits.values() if isinstance(records.images, ImageFiles)]
    rotated = [name for files in stores for name in files.names if read_header(files.folder / name).is_rotated]
    if not rotated:
        return []
    return [
        f"{len(rotated):,} images are turned upright by their EXIF data, such as {some_of(rotated[:2])}. Their masks "
        "or boxes must have been drawn on them upright, as a viewer shows them; otherwise remove that data."
    ]
