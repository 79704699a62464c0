"""The base class of the segmenters."""

from capsnets.models.base.network import Network


class Segmenter(Network):
    """Maps images `[batch, in_channels, H, W]` to logits `[batch, num_classes, H, W]`."""

    task = "segmentation"
    default_classes = 2  # the paper's ISIC network
    default_side = 256
