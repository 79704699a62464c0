"""What a sample is: its decoded pixels, whatever its name or format. Copies and groups of samples are never parted."""

import numpy as np
import xxhash

from capsnets.data.files.names import normalize_unicode
from capsnets.data.images.arrays import as_exact_bytes
from capsnets.data.images.stores import ImageFiles
from capsnets.data.records import Records

UNREADABLE = 0
"""This stands in for the fingerprint of an image that is skipped."""
_ROBOFLOW_COPY = ".rf."  # Roboflow's augmented copies of one photo differ only in what follows this.


def fingerprint(image: np.ndarray) -> int:
    """Return a signed 64-bit hash of `[H, W, channels]`. Weights files store it, so it must never change.

    Grey is the same in one channel and in three, and 8-bit values are the same in any dtype.
    """
    values = as_exact_bytes(image)
    values = image.astype("<f4") if values is None else values
    if values.shape[2] == 3 and _is_grey(values[len(values) // 2, ::7]) and _is_grey(values):
        values = values[..., :1]
    content = xxhash.xxh3_64(f"{values.shape} {values.itemsize}".encode())
    content.update(np.ascontiguousarray(values).data)
    return int.from_bytes(content.digest(), signed=True)


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels[..., 0] == pixels[..., 1]).all() and (pixels[..., 0] == pixels[..., 2]).all())


def fingerprints_of(records: Records) -> np.ndarray:
    """Return each image's `fingerprint` as int64 `[count]`, decoding the images unless loading has."""
    if records.fingerprints is not None:
        return records.fingerprints
    return np.array([fingerprint(records.images[row]) for row in range(len(records.labels))], np.int64)


def find_units(records: Records) -> np.ndarray:
    """Return each sample's unit, as int64 `[count]`. Samples that copies or groups connect share a unit."""
    rows = np.arange(len(records.labels))
    fingerprints = fingerprints_of(records)
    links = [(rows[fingerprints != UNREADABLE], fingerprints[fingerprints != UNREADABLE])]
    links += [(rows[names != ""], names[names != ""]) for names in records.groups.values()]
    if isinstance(records.images, ImageFiles):
        copies = {row: name for row, name in enumerate(records.images.names) if _ROBOFLOW_COPY in name}
        photos = [normalize_unicode(name).partition(_ROBOFLOW_COPY)[0] for name in copies.values()]
        links.append((np.array(list(copies), np.int64), np.array(photos)))
    links = [(linked, np.unique(keys, return_inverse=True)[1]) for linked, keys in links]

    # Each sample points to an earlier row of its unit, or to itself, until all point to the unit's first row.
    units = rows.copy()
    while True:
        before = units.copy()
        for linked, keys in links:
            firsts = np.full(len(keys), len(rows))
            np.minimum.at(firsts, keys, units[linked])
            np.minimum.at(units, units[linked], firsts[keys])
        units = units[units]
        if np.array_equal(units, before):
            return units


def with_their_units(chosen: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Extend the bool `[count]` `chosen` to every sample that shares a unit with a chosen one."""
    return np.isin(units, units[chosen])
