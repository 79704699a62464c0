"""How much data is taken."""

import math

MAX_IDX_BYTES = 16 * 2**30
MAX_SIDE = 4096
MAX_BOXES = 5000  # in one image


def check_image_size(size: tuple[int, int]) -> None:
    if max(size) > MAX_SIDE:
        raise ValueError(
            f"Images are resized to at most {MAX_SIDE} pixels a side, but {size[0]}x{size[1]} was asked for."
        )


def check_idx_size(origin: object, *shape: int) -> None:
    """Refuse a header `[count, H, W]` past the limits, before memory is spent on it. IDX files are read whole."""
    if math.prod(shape) > MAX_IDX_BYTES or max(shape[1:], default=0) > MAX_SIDE:
        raise ValueError(
            f"{origin} would be {' x '.join(f'{size:,}' for size in shape)} values, but the limits are "
            f"{MAX_IDX_BYTES // 2**30} GiB a file and {MAX_SIDE} pixels a side."
        )
