"""Limits on the size of images and files, and the checks that enforce them."""

import math

from capsnets.data.files.bad_files import BrokenImageError

MAX_WHOLE_FILE_BYTES = 16 * 2**30
MAX_PIXELS = 2**30
MAX_VALUES = 2**32
PILLOW_MAX_PIXELS = 178_956_970  # Pillow's limit
MAX_YAML_BYTES = 2**22
MAX_YAML_VALUES = 200_000
MAX_SIDE = 4096
MAX_BOXES = 5000  # This is for one image.


def check_image_size(size: tuple[int, int]) -> None:
    if max(size) > MAX_SIDE:
        raise ValueError(
            f"Images are resized to at most {MAX_SIDE} pixels a side, but {size[0]}x{size[1]} was asked for."
        )


def check_pixels(origin: object, size: tuple[int, int], channels: int) -> None:
    """Refuse an image that is too large, by the size in its header and before it is decoded."""
    if math.prod(size) > MAX_PIXELS or math.prod(size) * channels > MAX_VALUES:
        raise BrokenImageError(
            f"{origin} is {size[1]:,} by {size[0]:,} with {channels:,} channels, "
            "but the limits are a gigapixel, and four times that over all channels."
        )


def check_idx_size(origin: object, *shape: int) -> None:
    """Refuse a header `[count, H, W]` past the limits, before memory is spent on it. IDX files are read whole."""
    if math.prod(shape) > MAX_WHOLE_FILE_BYTES or max(shape[1:], default=0) > MAX_SIDE:
        raise ValueError(
            f"{origin} would be {' x '.join(f'{size:,}' for size in shape)} values, but the limits are "
            f"{MAX_WHOLE_FILE_BYTES // 2**30} GiB a file and {MAX_SIDE} pixels a side."
        )
