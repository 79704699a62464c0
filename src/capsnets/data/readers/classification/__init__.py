"""Readers of images with one label each. Importing these registers their formats."""

from capsnets.data.readers.classification import cifar as cifar
from capsnets.data.readers.classification import idx as idx
from capsnets.data.readers.classification import matlab as matlab
from capsnets.data.readers.classification import norb as norb
from capsnets.data.readers.classification import parquet as parquet
