"""A trained model and its preprocessing as one module."""

import torch
from torch import Tensor, nn

from capsnets.data.images.preprocessing import Preprocessing
from capsnets.models import Network
from capsnets.utils.modules import device_of


class PixelModel(nn.Module):
    """Maps pixels `[batch, channels, H, W]` of the training size to the model's outputs; a classifier's as logits.

    The pixels run from 0 to 255 or, if the model has a window, are as they were measured. Gradients reach them.

    Attributes:
        model: the network itself, and not a copy.
        window: the values that are black and white, `[2, channels or 1, 1, 1]`, or `None`.
    """

    def __init__(self, model: Network, preprocessing: Preprocessing) -> None:
        super().__init__()
        device = device_of(model)
        mean, std = preprocessing.levels(device)
        self.model = model
        self.mean = nn.Buffer(mean.clone())
        self.std = nn.Buffer(std.clone())
        window = None if preprocessing.window is None else torch.tensor(preprocessing.window, device=device)
        self.window = None if window is None else nn.Buffer(window.T[..., None, None].contiguous())

    def forward(self, images: Tensor) -> Tensor:
        if self.window is not None:
            low, high = self.window.unbind()
            images = ((images - low) * (255 / (high - low))).clamp(0, 255)
        return self.model.to_logits(self.model((images - self.mean) / self.std))
