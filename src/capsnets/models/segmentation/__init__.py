"""The segmenters. Importing a file registers its models."""

from capsnets.models.segmentation import deeplab, unet  # noqa: F401
