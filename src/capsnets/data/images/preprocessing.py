"""From images with values of 0 to 255 to what a model takes."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import torch
from torch import Tensor

from capsnets.data.images.image_format import FULL_WHITE, ImageFormat, LevelWindow


@dataclass(frozen=True)
class Preprocessing:
    """Images are brought to `image_format`, scaled to [0, 1], and standardized with each channel's `mean` and `std`.

    The other fields are those of `ImageFormat`.
    """

    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    white: int = FULL_WHITE
    letterbox: bool = False
    window: LevelWindow | None = None
    deep: bool = False
    always_averages: bool = True
    tiled: bool = False

    @classmethod
    def fit(cls, batches: Iterable[Tensor]) -> Self:
        """Measure each channel's mean and deviation over batches `[batch, channels, H, W]` from 0 to 255."""
        count = 0
        sums = torch.zeros((), dtype=torch.float64)
        for images in batches:
            count += images[:, 0].numel()
            sums = sums + torch.stack([_sum_powers(channel) for channel in images.unbind(1)], dim=1)
        mean, squares = sums / count
        min_std = 1 if images.dtype == torch.uint8 else 1e-3  # A channel may be blank.
        std = (squares - mean.square()).clamp(min=min_std**2).sqrt()
        return cls((images.shape[2], images.shape[3]), tuple((mean / 255).tolist()), tuple((std / 255).tolist()))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Invert `dataclasses.asdict`, for weights of any format."""
        tuples = {name: tuple(stored[name]) for name in ("size", "mean", "std")}
        window = stored.get("window") and tuple(map(tuple, stored["window"]))
        values: dict[str, Any] = {"always_averages": False} | stored | tuples | {"window": window}
        return cls(**values)

    @property
    def channels(self) -> int:
        return len(self.mean)

    @cached_property
    def image_format(self) -> ImageFormat:
        return ImageFormat(**{field.name: getattr(self, field.name) for field in fields(ImageFormat)})

    def with_format(self, image_format: ImageFormat) -> Self:
        """Return a copy with the fields of `image_format`, and the same mean and deviation."""
        return replace(self, **{name: value for name, value in vars(image_format).items() if name != "channels"})

    def normalize(self, images: Tensor) -> Tensor:
        """Standardize `[batch, channels, H, W]` with values from 0 to 255, as float32."""
        mean, std = self.levels(images.device)
        return (images - mean) / std

    def levels(self, device: torch.device) -> tuple[Tensor, ...]:
        """Return the mean and the deviation out of 255, each `[channels, 1, 1]`."""
        return _levels(self.mean, self.std, device)


def _sum_powers(values: Tensor) -> Tensor:
    """Return the sum of the values and that of their squares, in float64."""
    if values.dtype != torch.uint8:
        return torch.stack([values.sum(dtype=torch.float64), values.double().square().sum()])
    counts = values.flatten().bincount(minlength=256).double()
    levels = torch.arange(256.0, dtype=torch.float64)
    return torch.stack([counts @ levels, counts @ levels.square()])


@lru_cache
@torch.inference_mode(False)  # Tensors that are cached in inference mode would rule out gradients later.
def _levels(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device) -> tuple[Tensor, ...]:
    """Cache the mean and the deviation on the device, so that a step copies nothing from the host."""
    return (255 * torch.tensor([mean, std], dtype=torch.float32, device=device)[..., None, None]).unbind()
