"""Cutting images and their masks into patches, which are then the samples of training."""

import io
from dataclasses import replace
from functools import partial

import numpy as np

from capsnets.data.images.stores import SpooledImages, origin_of
from capsnets.data.images.stream import threaded_map
from capsnets.data.images.tiles import find_tiles
from capsnets.data.readers.segmentation.mask_values import IGNORE
from capsnets.data.readers.segmentation.masks import Masks, MaskSummary
from capsnets.data.records import Records
from capsnets.data.splits import Split


def cut_patches(split: Split, size: tuple[int, int]) -> Records:
    """Return the tiles in which the split's images would be predicted, less those in which no pixel counts.

    Each image is decoded once. The patches are spooled, so that reading one later does not decode its whole image.
    """
    assert isinstance(split.annotations, Masks)
    images, masks = SpooledImages(_unpack), SpooledImages(_unpack)
    origins: list[str] = []
    summaries = []
    rows = split.rows.tolist()
    for row, patches in zip(rows, threaded_map(partial(_cut, split, size), rows), strict=True):
        for store in (images, masks):
            store.start_part(f"the patches of {origin_of(split.originals, row)}")
        for pixels, mask in patches:
            images.append(_pack(pixels))
            masks.append(_pack(mask))
            origins.append(split.annotations.origins[row])
            summaries.append(MaskSummary.of(mask))
    if len(summaries) < 2:
        raise ValueError("The training masks have labelled pixels in fewer than two patches. Make the patches smaller.")
    encoding = split.annotations.encoding
    unchanged = {index: index for index in (*range(len(encoding.classes)), IGNORE)}
    annotations = replace(
        split.annotations,
        origins=origins,
        read=masks.__getitem__,
        summaries=summaries,
        encoding=encoding._replace(class_indices=unchanged),
    )
    return Records.annotated(images, annotations)


def _cut(split: Split, size: tuple[int, int], row: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """A mask that is smaller than `size` is filled up here, and its image by the image format."""
    assert isinstance(split.annotations, Masks)
    image, mask = split.originals[row], split.annotations[row]
    windows = [tile.window for tile in find_tiles(mask.shape, size) if (mask[tile.window] != IGNORE).any()]
    margins = [(0, max(0, side - length)) for side, length in zip(size, mask.shape, strict=True)]
    return [(image[window], np.pad(mask[window], margins, constant_values=IGNORE)) for window in windows]


def _pack(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def _unpack(content: bytes, _origin: str) -> np.ndarray:
    return np.load(io.BytesIO(content))
