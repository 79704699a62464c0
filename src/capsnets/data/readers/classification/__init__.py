"""Readers of images with one label each. Importing a file registers its format."""

from capsnets.data.readers.classification import cifar, idx, parquet  # noqa: F401
