"""Whether a run can fit in memory, from an estimate that is made before it starts."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import psutil
import torch

from capsnets.data.images.image_format import ImageFormat
from capsnets.deploy.devices import choose_device
from capsnets.models import ModelInfo, Network
from capsnets.models.limits import TooLargeError, limit_parameters
from capsnets.ops import use_kernels
from capsnets.settings import TrainConfig
from capsnets.utils.memory import record_saved_bytes
from capsnets.utils.modules import count_parameters, evaluating

_FEW_PIXELS = 2**20  # in a batch. Below it no estimate is made, since the meta device takes a second to start
_BYTES_PER_PARAMETER = 12  # with its gradient and a momentum
_KEPT_SHARE = 0.5  # of plain float32's activations, which is what the kernels or bfloat16 keep
_SMALLEST_BATCH, _WORTH_SAYING = 2, 2**31


def total_memory(device_name: str) -> int:
    device = choose_device(device_name)
    is_cuda = device.type == "cuda"
    return torch.cuda.get_device_properties(device).total_memory if is_cuda else psutil.virtual_memory().total


def within_memory(device_name: str) -> AbstractContextManager[None]:
    """Refuses a model that is built in the block, once its parameters could not be trained."""
    total = total_memory(device_name)
    reason = f"which take more than the {_gigabytes(total)} that there are to train. Choose smaller options"
    return limit_parameters(total / _BYTES_PER_PARAMETER, reason)


def saved_bytes_per_image(model: Network) -> int:
    """What a step keeps for backward in plain float32. The model is on the CPU or the meta device."""
    with torch.enable_grad(), use_kernels(False), evaluating(model), record_saved_bytes(model) as saved:
        model(model.blank_images(1))
    return sum(saved)


def check_step_fits(
    info: ModelInfo,
    config: TrainConfig,
    batch_size: int | None,
    image_format: ImageFormat,
    classes: int,
    say: Callable[[str], object],
) -> int | None:
    """Refuse a step on large images that cannot fit in memory, without spending any to find out.

    Args:
        batch_size: the user's. Otherwise it may shrink to 2.
        classes: how many there are.
        say: is told the estimate if it is large.

    Returns:
        `saved_bytes_per_image`, or `None` if no estimate was made.
    """
    if info.module is not None:  # it cannot be built on the meta device
        return None
    if math.prod(image_format.size) * (batch_size or _SMALLEST_BATCH) <= _FEW_PIXELS:
        return None
    try:
        with torch.device("meta"), within_memory(config.device):
            model = info.create(classes, image_format.channels or 1, image_format.size, config.options)
        per_image = saved_bytes_per_image(model)
    except TooLargeError:
        raise
    except Exception:
        # A user's code may read values, which the meta device has none of. A true fault shows when it is built.
        return None
    batch = math.ceil((batch_size or _SMALLEST_BATCH) / (config.devices or 1))
    needed = _BYTES_PER_PARAMETER * count_parameters(model) + _KEPT_SHARE * batch * per_image
    height, width = image_format.size
    estimate = f"A step of {config.model} on {batch} images of {height}x{width} needs at least {_gigabytes(needed)}"
    if needed > (total := total_memory(config.device)):
        raise ValueError(
            f"{estimate}, but there are {_gigabytes(total)}. Use a smaller --image-size, --batch-size or model."
        )
    if needed > _WORTH_SAYING:
        say(f"{estimate}, of the {_gigabytes(total)} that there are.")
    return per_image


def _gigabytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB"
