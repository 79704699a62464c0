"""How much data is taken. Splits are held in memory as uint8."""

import math

MAX_SPLIT_BYTES = 16 * 2**30
MAX_SIDE = 4096


def check_split_size(origin: object, *shape: int) -> None:
    """Refuse images `[count, H, W, ...]` past the limits, before memory is spent on them."""
    if math.prod(shape) > MAX_SPLIT_BYTES or max(shape[1:], default=0) > MAX_SIDE:
        raise ValueError(
            f"{origin} would be {' x '.join(f'{size:,}' for size in shape)} values, but the limits are "
            f"{MAX_SPLIT_BYTES // 2**30} GiB a split and {MAX_SIDE} pixels a side. Use fewer images, or a smaller size."
        )
