"""Readers of images with one label each. Importing `cifar`, `idx` and `parquet` registers their formats."""

from capsnets.data.readers.classification import cifar, idx, parquet  # noqa: F401
