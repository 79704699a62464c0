"""Readers of images with one label each. Importing `cifar`, `idx` and `parquet` registers their formats."""

from capsnets.data.readers.classification import cifar as cifar
from capsnets.data.readers.classification import idx as idx
from capsnets.data.readers.classification import parquet as parquet
