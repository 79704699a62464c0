"""From encoded images to tensors of one size."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from capsnets.data.records import Images

MAX_INFERRED_SIDE = 224
_SIZE_SAMPLES = 200
_JPEG_START = b"\xff\xd8"


def decode_image(content: bytes, origin: str) -> np.ndarray:
    """uint8 `[H, W, 1]` or RGB `[H, W, 3]`, as a viewer shows it: upright, on white. `origin` names it in errors."""
    encoded = np.frombuffer(content, np.uint8)
    try:
        image = cv2.imdecode(encoded, cv2.IMREAD_ANYCOLOR)
    except cv2.error:  # empty, or past OpenCV's limit on pixels
        image = None
    if image is None:
        raise ValueError(f"Could not decode {origin}. It must be a whole PNG, JPEG, BMP, TIFF, WebP or GIF image.")
    # Only this mode keeps alpha, but it ignores EXIF rotation. JPEG has no alpha, and is spared the second pass.
    layered: Any = None if content.startswith(_JPEG_START) else cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
    if layered is not None and layered.shape[2:] == (4,) and layered.dtype.kind == "u":
        colour, alpha = np.split(layered / np.float32(np.iinfo(layered.dtype).max), [3], axis=2)
        if alpha.min() < 1:
            image = np.rint(255 * (colour * alpha + 1 - alpha)).astype(np.uint8)
    return image[..., None] if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


class EncodedImages(Sequence[np.ndarray]):
    """Images that are decoded when they are asked for."""

    def __init__(self, contents: list[bytes], origins: list[str]) -> None:
        self._contents, self._origins = contents, origins

    def __len__(self) -> int:
        return len(self._contents)

    def __getitem__(self, index: Any) -> Any:
        return decode_image(self._contents[index], self._origins[index])


def infer_size(images: Images) -> tuple[int, int]:
    """The commonest height and width, scaled down to at most `MAX_INFERRED_SIDE`."""
    samples = range(0, len(images), max(1, len(images) // _SIZE_SAMPLES))
    height, width = Counter(images[index].shape[:2] for index in samples).most_common(1)[0][0]
    scale = min(1, MAX_INFERRED_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def stack_images(images: Iterable[np.ndarray], size: tuple[int, int], channels: int | None = None) -> Tensor:
    """Resize and join images as uint8 `[count, channels, *size]`. By default they are RGB if any one is."""
    if isinstance(images, np.ndarray) and images.shape[1:3] == size and channels in (None, images.shape[3]):
        stacked = images.copy()
    else:
        resized = [_resize(image, size) for image in images]
        channels = channels or max(image.shape[2] for image in resized)
        stacked = np.stack([_convert(image, channels) for image in resized])
    return torch.from_numpy(stacked).permute(0, 3, 1, 2)


def _resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if image.shape[:2] == size:
        return image
    shrinks = image.shape[0] > size[0] or image.shape[1] > size[1]
    resized = cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    return resized.reshape(*size, -1)


def _convert(image: np.ndarray, channels: int) -> np.ndarray:
    if image.shape[2] == channels:
        return image
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY).reshape(
        *image.shape[:2], -1
    )
