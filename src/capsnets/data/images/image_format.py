"""From images of any size and depth to tensors of one size, with values from 0 to 255."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from capsnets.data.files.bad_files import BrokenImageError
from capsnets.data.images.resizing import crop_center, letterbox_size, pad_to_size, resize

FULL_WHITE = 2**16 - 1
LevelWindow = tuple[tuple[float, float], ...]
"""The values that become 0 and 255: one pair, or one for each channel."""
_CONVERTED_CHANNELS = {1, 3}


@dataclass(frozen=True, kw_only=True)
class ImageFormat:
    """The size, the channels and the range of values that a model's images are converted to."""

    size: tuple[int, int]
    channels: int | None = None
    """`None` for grey or RGB, while it is not known whether any image is in colour."""
    letterbox: bool = False
    """Whether resizing keeps an image's proportions, and fills the right or the bottom with grey."""
    window: LevelWindow | None = None
    """Without one, whole numbers run from 0 to 255, floats from 0 to 1, and uint16 from 0 to `white`."""
    white: int = FULL_WHITE
    deep: bool = False
    """Whether the training images had more than 8 bits. They are then kept as float32, and otherwise as uint8."""
    always_averages: bool = True
    """Whether a side that shrinks is averaged even if the other grows. Format 1 did not do that."""
    tiled: bool = False
    """Whether images keep their resolution, and a model is trained and run on tiles of `size`."""

    @property
    def dtype(self) -> type[np.uint8 | np.float32]:
        return np.float32 if self.deep else np.uint8

    def bytes_of(self, count: int) -> int:
        """Return the memory that so many images take."""
        return count * math.prod(self.size) * (self.channels or 1) * np.dtype(self.dtype).itemsize

    def prepare(self, image: np.ndarray, origin: object) -> np.ndarray:
        """Resize and scale `[H, W, channels]` to `[*size, channels]`. `origin` names the image in errors.

        If the format is `tiled`, a larger image gives its central tile, and a smaller one is filled up with grey.
        """
        given = {image.shape[2], self.channels or 1}
        if len(given) > 1 and given != _CONVERTED_CHANNELS:
            raise BrokenImageError(
                f"{origin} has {image.shape[2]} channels, but {self.channels or '1 or 3'} are needed: only grey and "
                "RGB are converted. An array is [H, W] or [H, W, channels], and a tensor [channels, H, W]."
            )
        if self.tiled:
            return pad_to_size(crop_center(self.to_levels(image, origin), self.size), self.size)
        size = letterbox_size(image.shape[:2], self.size) if self.letterbox else self.size
        if image.dtype == np.uint16 and not self.deep:  # Rounding to 8 bits after resizing loses least.
            resized = self.to_levels(resize(image, size, self.always_averages), origin)
        else:
            resized = resize(self.to_levels(image, origin), size, self.always_averages)
        return pad_to_size(resized, self.size)

    def stack(self, prepared: Iterable[np.ndarray]) -> Tensor:
        """Join what `prepare` gave as `[count, channels, *size]`. Without `channels` they are RGB if any one is."""
        images = list(prepared)
        channels = self.channels or max(image.shape[2] for image in images)
        return torch.from_numpy(np.stack([_convert(image, channels) for image in images])).permute(0, 3, 1, 2)

    def to_levels(self, image: np.ndarray, origin: object) -> np.ndarray:
        """Scale an image `[H, W, channels]` to run from 0 to 255, in `dtype`. `origin` names it in errors."""
        if image.dtype == np.uint8 and self.window is None:
            return image.astype(self.dtype, copy=False)
        if image.dtype.kind == "f" and np.isnan(image).any():
            raise BrokenImageError(f"{origin} has values that are not numbers (NaN). Fill them in.")
        levels = self._by_dtype(image, origin) if self.window is None else self._by_window(image, self.window, origin)
        return levels.astype(np.float32, copy=False) if self.deep else np.rint(levels).astype(np.uint8)

    def _by_window(self, image: np.ndarray, window: LevelWindow, origin: object) -> np.ndarray:
        if image.dtype == np.uint8 and self.deep:
            raise BrokenImageError(
                f"{origin} has 8 bits, but the model's images have more, with values from {window[0][0]:g} to "
                f"{window[0][1]:g}. Give it as it was measured."
            )
        low, high = np.array(window, np.result_type(image.dtype, np.float32)).T
        return ((image - low) * (255 / (high - low))).clip(0, 255)

    def _by_dtype(self, image: np.ndarray, origin: object) -> np.ndarray:
        if image.dtype == np.uint16:
            return image.clip(max=self.white) * (255 / self.white)
        top = 1 if image.dtype.kind in "bf" else 255
        levels = image * np.float32(255 / top)
        if not -0.5 <= levels.min() <= levels.max() < 255.5:
            raise BrokenImageError(
                f"{origin} is {image.dtype} and runs from {image.min():g} to {image.max():g}, but the model's images "
                f"lie from 0 to {top}. Give it on that scale, or train with --window LOW HIGH."
            )
        return levels.clip(0, 255)


def _convert(image: np.ndarray, channels: int) -> np.ndarray:
    if image.shape[2] == channels:
        return image
    conversion = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return cv2.cvtColor(image, conversion).reshape(*image.shape[:2], -1)
