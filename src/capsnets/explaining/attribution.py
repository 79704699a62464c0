"""Two ways to share out among an image's pixels how much more it scores than a blank image."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.deploy.predictor import Predictor
from capsnets.models import Network
from capsnets.models.parts.timm_backbone import TimmBackbone
from capsnets.nn.layer import Layer
from capsnets.ops import use_kernels
from capsnets.utils.modules import evaluating

Score = Callable[[Tensor], Tensor]
"""From a batch of logits to one number for each image."""
Grid = tuple[int, ...]

STEPS = 16
_BLUR = 1 / 24  # of the shorter side
_WINDOWS = 8  # along each side


def conductance(predictor: Predictor, image: Tensor, blank: Tensor, score: Score) -> np.ndarray:
    """`[H, W]`: what each place adds to the `score` while `blank` fades into `image` (Dhamdhere et al., 2019).

    At each step a feature's change is multiplied by its gradient, as its value is in HiResCAM. That is done for the
    pixels, where it is integrated gradients, and for a feature map of each resolution. Each gives a whole account of
    the score. Their mean favours those in which least of the evidence cancels out, since the others are mostly noise.

    Args:
        image: `[1, channels, H, W]` from 0 to 255 on the model's device, like `blank`.
    """
    height, width = image.shape[2:]
    maps = list(_conductance_by_grid(predictor, image, blank, score).values())
    # A map that most of the score goes around, as a U-Net's deepest may be, gives no whole account.
    maps = [values for values in maps if values.abs().sum() >= maps[0].sum().abs() / 2 and values.any()]
    if not maps:
        return np.zeros((height, width), np.float32)
    weights = torch.stack([values.double().abs().sum() for values in maps]).pow(-2)
    mean = image.new_zeros(height, width)
    for values, weight in zip(maps, (weights / weights.sum()).tolist(), strict=True):
        mean += weight * values.numel() / mean.numel() * _resize(values[None], image)[0, 0]
    return cv2.GaussianBlur(mean.cpu().numpy(), (0, 0), _BLUR * min(height, width), borderType=cv2.BORDER_REFLECT)


def occlusion(predictor: Predictor, image: Tensor, blank: Tensor, score: Score) -> np.ndarray:
    """`[H, W]`: how far the `score` falls, on average, when a window over each place is made `blank`.

    The windows overlap, and each covers a little over a quarter of each side. The arguments are `conductance`'s.
    """
    cells = torch.eye((_WINDOWS - 1) ** 2, device=image.device).view(-1, _WINDOWS - 1, _WINDOWS - 1)
    windows = F.max_pool2d(cells, 2, stride=1, padding=1).flatten(1).T.unflatten(1, cells.shape[1:])
    scores = [
        score(predictor.scores(image.lerp(blank, _resize(batch, image))))
        for batch in windows.split(predictor.batch_size)
    ]
    falls = score(predictor.scores(image)) - torch.cat(scores)
    means = (falls[:, None, None] * windows).sum(0) / windows.sum(0)
    return _resize(means[None], image)[0, 0].cpu().numpy()


def has_self_attention(model: nn.Module) -> bool:
    """Whether it has torch's or timm's layer, after which a feature no longer tells of its own place."""
    return any(isinstance(layer, nn.MultiheadAttention) or hasattr(layer, "qkv") for layer in model.modules())


def _resize(maps: Tensor, image: Tensor) -> Tensor:
    """`[count, h, w]` as `[count, 1, H, W]`."""
    return F.interpolate(maps[:, None], image.shape[2:], mode="bilinear")


def _conductance_by_grid(predictor: Predictor, image: Tensor, blank: Tensor, score: Score) -> dict[Grid, Tensor]:
    """A map `[h, w]` for each resolution, starting with the pixels'."""
    model = predictor.model
    # Normalizing layers make the first traces of an image count most, so the first steps are the shortest.
    shares = torch.linspace(1 / STEPS, 1, STEPS, device=image.device).square()
    totals: dict[Grid, Tensor] = {}
    previous: dict[Grid, tuple[Tensor, Tensor]] = {}
    # The kernels take longer to build than these few passes do.
    with torch.inference_mode(False), torch.enable_grad(), evaluating(model), use_kernels(False):
        for batch in shares.split(predictor.batch_size):
            inputs = predictor.preprocessing.normalize(blank.lerp(image, batch[:, None, None, None]))
            for grid, (values, gradients) in _features_and_gradients(model, inputs, score).items():
                for value, gradient in zip(values, gradients, strict=True):
                    last_value, last_gradient = previous.get(grid, (value, gradient))
                    totals[grid] = totals.get(grid, 0) + ((value - last_value) * (gradient + last_gradient)).sum(0) / 2
                    previous[grid] = value, gradient
    return totals


def _features_and_gradients(model: Network, inputs: Tensor, score: Score) -> dict[Grid, tuple[Tensor, Tensor]]:
    """For each resolution, both as `[batch, features, h, w]`."""
    outputs, features = _trace_features(model, inputs.requires_grad_())
    total = score(model.to_logits(outputs)).sum()
    tensors = [tensor for of_grid in features.values() for tensor in of_grid]
    gradients = torch.autograd.grad(total, tensors, allow_unused=True) if total.requires_grad else [None]
    if gradients[0] is None:
        raise ValueError(f"No gradient reaches the pixels of {model.problem.model_name}. Use the method occlusion.")
    gradient_of = {
        tensor: torch.zeros_like(tensor) if gradient is None else gradient.nan_to_num(0, 0, 0)
        for tensor, gradient in zip(tensors, gradients, strict=True)
    }

    def join(parts: list[Tensor]) -> Tensor:
        return torch.cat([part.detach().flatten(1, -3).float() for part in parts], 1)

    return {grid: (join(parts), join([gradient_of[part] for part in parts])) for grid, parts in features.items()}


def _trace_features(model: Network, inputs: Tensor) -> tuple[Tensor, dict[Grid, list[Tensor]]]:
    """The model's output and, for each resolution on the way down, that of the last of the outermost layers.

    An inner layer may lie on a branch, which a shortcut goes around.
    """
    size = tuple(inputs.shape[2:])
    features: dict[Grid, list[Tensor]] = {size: [inputs]}
    depths: dict[Grid, int] = {}

    def record(depth: int, layer: nn.Module, _: Any, output: Any) -> None:
        maps = [
            tensor
            for tensor in (output if isinstance(output, tuple | list) else [output])
            if isinstance(tensor, Tensor) and tensor.requires_grad and tensor.ndim >= 4 and len(tensor) == len(inputs)
        ]
        grid = tuple(maps[-1].shape[-2:]) if maps else size
        # Only these layers are sure to have the positions last. Other tensors count if they have such a one's grid.
        is_map = grid in features or isinstance(layer, nn.Conv2d | Layer | TimmBackbone)
        if is_map and grid <= min(features) and _covers(grid, size) and depth <= depths.get(grid, depth):
            features[grid] = [tensor for tensor in maps if tensor.shape[-2:] == grid]
            depths[grid] = depth

    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            hooks.enter_context(layer.register_forward_hook(partial(record, name.count("."))))
        return model(inputs.clone()), features  # its first layer may work in place


def _covers(grid: Grid, size: Grid) -> bool:
    """Whether `grid` is `size` halved once or more. An unpadded layer's is not, and stretching would misplace it."""
    strides = (2**power for power in range(1, max(size).bit_length()))
    return min(grid) > 1 and any(
        all(abs(cells - side / stride) < 1 for cells, side in zip(grid, size, strict=True)) for stride in strides
    )
