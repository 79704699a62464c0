"""The CPU kernels of `definition.max_pool`. Backward finds the maxima again, so no indices are stored."""

import math
from itertools import product

from torch import Tensor

from capsnets.ops.cpu.jit import Compiled, Kernel, cached_kernel
from capsnets.ops.cpu.memory import allocate
from capsnets.ops.cpu.threads import count_workers
from capsnets.ops.cpu.vectors import LANES

_TAPS = list(product(range(2), repeat=2))


def max_pool(pixels: Tensor) -> Tensor:
    batch, height, width, channels = pixels.shape
    pooled = allocate(batch, height // 2, width // 2, channels)
    _run(pixels, pooled, None)
    return pooled


def max_pool_backward(output_grad: Tensor, pixels: Tensor) -> list[Tensor]:
    grad = allocate(*pixels.shape)
    _run(pixels, output_grad.contiguous(), grad)
    grad[:, 2 * output_grad.shape[1] :] = 0  # an odd side's last row or column is in no window
    grad[:, :, 2 * output_grad.shape[2] :] = 0
    return [grad]


def _run(pixels: Tensor, pooled: Tensor, grad: Tensor | None) -> None:
    batch, height, width, channels = pixels.shape
    sizes = {"batch": batch, "height": height, "width": width}
    compiled = _compile(channels, backward=grad is not None)
    compiled.run(count_workers(pixels.numel()), pixels=pixels.contiguous(), pooled=pooled, grad=grad, **sizes)


@cached_kernel
def _compile(channels: int, backward: bool) -> Compiled:
    """Backward reads the output's gradient from `pooled`."""
    kernel = Kernel()
    batch, height, width = map(kernel.size, ("batch", "height", "width"))
    rows, columns = height // 2, width // 2
    pixels, grad = (kernel.argument(name, height, width, channels) for name in ("pixels", "grad"))
    pooled = kernel.argument("pooled", columns, channels)
    for line in kernel.range(*kernel.share(batch * rows)):
        for column in kernel.range(0, columns):
            for channel, lanes in kernel.pieces(channels, LANES):
                places = [(line // rows, 2 * (line % rows) + i, 2 * column + j, channel) for i, j in _TAPS]
                values = [pixels.first(lanes)[place] for place in places]
                largest = values[0]
                for value in values[1:]:  # NaN stays NaN
                    largest = largest.if_at_most(math.inf, largest.maximum(value), largest)
                if not backward:
                    pooled.first(lanes)[line, column, channel] = largest
                    continue
                unspent = pooled.first(lanes)[line, column, channel]
                for place, value in zip(places, values, strict=True):
                    grad.first(lanes)[place] = largest.if_at_most(value, unspent, 0.0)
                    unspent = largest.if_at_most(value, 0.0, unspent)
    return kernel.compile()
