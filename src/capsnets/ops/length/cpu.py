"""The CPU kernels of `definition.squash`."""

from functools import reduce

from torch import Tensor

from capsnets.ops.cpu.jit import Compiled, Kernel, cached_kernel
from capsnets.ops.cpu.memory import allocate
from capsnets.ops.cpu.poses import each_pose
from capsnets.ops.cpu.threads import count_workers
from capsnets.ops.cpu.vectors import LANES, Vector, add_up
from capsnets.ops.length.definition import EPSILON


def squash(poses: Tensor) -> Tensor:
    return _run(poses, None)


def squash_backward(output_grad: Tensor, poses: Tensor) -> list[Tensor]:
    return [_run(poses, output_grad.contiguous())]


def _run(poses: Tensor, upstream: Tensor | None) -> Tensor:
    (count, dim, capsules), result = poses.shape, allocate(*poses.shape)
    compiled = _compile(dim, capsules % LANES, backward=upstream is not None)
    compiled.run(
        count_workers(poses.numel()),
        count=count,
        capsules=capsules,
        poses=poses.contiguous(),
        upstream=upstream,
        result=result,
    )
    return result


@cached_kernel
def _compile(dim: int, spare: int, backward: bool) -> Compiled:
    kernel = Kernel()
    for poses, upstream, result in each_pose(kernel, dim, spare, "poses", "upstream", "result"):
        pose = [poses[h] for h in range(dim)]
        shrink = 1.0 / reduce(Vector.maximum, (value.maximum(value * -1.0) for value in pose)).maximum(1.0)
        pose, unit = [value * shrink for value in pose], shrink * shrink
        squared = add_up(value * value for value in pose)
        bound, inverse_length = 1.0 / (unit + squared), 1.0 / (squared + EPSILON * unit).sqrt()
        factor = squared * bound * inverse_length
        if backward:
            slope = 2.0 * unit * bound * bound * inverse_length - factor * inverse_length * inverse_length
            along = slope * add_up(upstream[h] * value for h, value in enumerate(pose))
        for h, value in enumerate(pose):
            result[h] = (upstream[h] * factor + value * along) * shrink if backward else value * factor
    return kernel.compile()
