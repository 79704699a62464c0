"""The segmenters. Importing a file registers its models."""

from capsnets.models.segmentation import deeplab as deeplab
from capsnets.models.segmentation import unet as unet
