"""Readers, splits, preprocessing and augmentation.

`source.open_source` finds a data set's images and targets, and `loading.load_training_data` makes splits of them.
On the way, `layouts` guesses what a folder holds, `readers` reads it, `images` decodes and resizes the images, and
`splitting` holds some out.

The names below are what a new file format or a new reader needs. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from capsnets.data.readers.reader import Contents, Reader, register_format
    from capsnets.data.records import Records
    from capsnets.settings import DataSettings

__all__ = ["Contents", "DataSettings", "Reader", "Records", "register_format"]

_MODULES = {
    "Contents": "capsnets.data.readers.reader",
    "DataSettings": "capsnets.settings",
    "Reader": "capsnets.data.readers.reader",
    "Records": "capsnets.data.records",
    "register_format": "capsnets.data.readers.reader",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
