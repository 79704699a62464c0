"""DICOM and NIfTI slices, through SimpleITK."""

from pathlib import Path
from typing import Any

import numpy as np

from capsnets.data.files.bad_files import BrokenImageError
from capsnets.data.files.listing import MEDICAL_SUFFIXES
from capsnets.data.limits import check_pixels

_PATIENT_ID = "0010|0020"


def is_medical(name: str) -> bool:
    return name.lower().endswith(MEDICAL_SUFFIXES)


def read_slice(path: Path) -> np.ndarray:
    """Read `[H, W, channels]`. A DICOM file's rescaling is applied, which gives CT in Hounsfield units."""
    reader = _open(path)
    import SimpleITK

    size = _size(reader, path)
    check_pixels(path, size, reader.GetNumberOfComponents())
    try:
        return SimpleITK.GetArrayFromImage(reader.Execute()).reshape(*size, -1)
    except RuntimeError as error:
        raise _undecodable(path) from error


def read_size(path: Path) -> tuple[int, int]:
    return _size(_open(path), path)


def read_patient(path: Path) -> str:
    """Return a DICOM file's patient ID, or nothing. One that cannot be read is reported when its pixels are."""
    try:
        reader = _open(path)
    except BrokenImageError:
        return ""
    return reader.GetMetaData(_PATIENT_ID).strip() if reader.HasMetaDataKey(_PATIENT_ID) else ""


def _open(path: Path) -> Any:
    try:
        import SimpleITK
    except ImportError:  # This is not the fault of one file, so it is never skipped.
        raise ModuleNotFoundError(f"Reading {path} needs the extra `medical`: pip install SimpleITK") from None
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        raise _undecodable(path) from error
    return reader


def _size(reader: Any, path: Path) -> tuple[int, int]:
    """A slice may lie along any two of a file's axes."""
    sides = reader.GetSize()
    plane = sides[:2] if all(side == 1 for side in sides[2:]) else [side for side in sides if side > 1]
    if len(plane) != 2:
        raise BrokenImageError(f"{path} is a volume of {'x'.join(map(str, sides))}. Save each slice as a file.")
    return plane[1], plane[0]


def _undecodable(path: Path) -> BrokenImageError:
    return BrokenImageError(f"Could not decode {path}. It must be a whole DICOM or NIfTI image.")
