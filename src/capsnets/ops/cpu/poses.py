"""For `jit` kernels that treat each pose of `[count, dim, capsules]` by itself, with the capsules along the lanes."""

from collections.abc import Iterator

from capsnets.ops.cpu.jit import Kernel
from capsnets.ops.cpu.vectors import LANES, Array


def each_pose(kernel: Kernel, dim: int, spare: int, *names: str) -> Iterator[list[Array]]:
    """Loop over this worker's poses: their components in each of the arrays `names`.

    It declares those, `count` and `capsules`. Of the last, it is compiled only for what is `spare` after whole vectors.
    """
    count, capsules = kernel.size("count"), kernel.size("capsules")
    arrays, whole = [kernel.argument(name, dim, capsules) for name in names], capsules - spare
    for index in kernel.range(*kernel.share(count)):
        for start in kernel.range(0, whole, LANES):
            yield [array.at(index).moved(0, start) for array in arrays]
        if spare:
            yield [array.at(index).moved(0, whole).first(spare) for array in arrays]
