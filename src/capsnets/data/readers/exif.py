"""Photos that their EXIF data turns, whose masks or boxes may not have been turned with them."""

from capsnets.data.images.decoding import read_header
from capsnets.data.images.stores import ImageFiles
from capsnets.data.records import Records
from capsnets.utils.text import some_of


def describe_turned_images(splits: dict[str, Records]) -> list[str]:
    """A note, if any are turned. Tools differ on whether they turn a photo before it is annotated."""
    stores = [records.images for records in splits.values() if isinstance(records.images, ImageFiles)]
    turned = [name for files in stores for name in files.names if read_header(files.folder / name).is_turned]
    if not turned:
        return []
    return [
        f"{len(turned):,} images are turned upright by their EXIF data, such as {some_of(turned[:2])}. Their masks or "
        "boxes must have been drawn on them upright, as a viewer shows them; otherwise remove that data."
    ]
