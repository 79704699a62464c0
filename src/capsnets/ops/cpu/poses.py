"""For `jit` kernels that treat each pose of `[count, dim, capsules]` by itself, with the capsules along the lanes."""

from collections.abc import Iterator

from capsnets.ops.cpu.jit import Kernel
from capsnets.ops.cpu.vectors import LANES, Array


def each_pose(kernel: Kernel, dim: int, capsules: int, *names: str) -> Iterator[list[Array]]:
    """Declare `count` and the arrays `names`, and loop over this worker's poses: their components in each array."""
    count, arrays = kernel.size("count"), [kernel.argument(name, dim, capsules) for name in names]
    for index in kernel.range(*kernel.share(count)):
        for start, lanes in kernel.pieces(capsules, LANES):
            yield [array.at(index).moved(0, start).first(lanes) for array in arrays]
