"""The CPU kernels of `definition.pose_norm`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor

from capsnets.ops.cpu.jit import Compiled, Kernel, cached_kernel
from capsnets.ops.cpu.memory import allocate, zeros
from capsnets.ops.cpu.poses import each_pose
from capsnets.ops.cpu.threads import count_workers
from capsnets.ops.cpu.vectors import LANES, Array, Vector, add_up


class _Shape(NamedTuple):
    dim: int
    spare: int
    groups: int
    eps: float


def pose_norm(poses: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    output = allocate(*poses.shape)
    compiled = _compile_forward(_Shape(poses.shape[1], poses.shape[2] % LANES, groups, eps))
    compiled.run(count_workers(poses.numel()), output=output, bias=bias.contiguous(), **_arguments(poses, weight))
    return output


def pose_norm_backward(
    output_grad: Tensor, poses: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
) -> list[Tensor]:
    workers, shape = count_workers(poses.numel()), _Shape(poses.shape[1], poses.shape[2] % LANES, groups, eps)
    grads = {"poses_grad": allocate(*poses.shape)}
    grads |= {name: zeros(workers, shape.dim, LANES) for name in ("weight_grad", "bias_grad")}
    _compile_backward(shape).run(workers, output_grad=output_grad.contiguous(), **grads, **_arguments(poses, weight))
    poses_grad, weight_grads, bias_grads = grads.values()
    return [poses_grad, weight_grads.sum((0, 2)), bias_grads.sum((0, 2))]


def _arguments(poses: Tensor, weight: Tensor) -> dict[str, Any]:
    return {"count": len(poses), "capsules": poses.shape[2], "poses": poses.contiguous(), "weight": weight.contiguous()}


@cached_kernel
def _compile_forward(shape: _Shape) -> Compiled:
    kernel = Kernel()
    weight, bias = kernel.argument("weight"), kernel.argument("bias")
    for standardized, _, (output,) in _each_run(kernel, shape, "output"):
        for h, value in standardized.items():
            output[h] = value * weight.repeated(h) + bias.repeated(h)
    return kernel.compile()


@cached_kernel
def _compile_backward(shape: _Shape) -> Compiled:
    kernel = Kernel()
    weight = kernel.argument("weight")
    weight_grad, bias_grad = (
        kernel.argument(name, shape.dim, LANES).at(kernel.worker) for name in ("weight_grad", "bias_grad")
    )
    for standardized, scale, (upstream, poses_grad) in _each_run(kernel, shape, "output_grad", "poses_grad"):
        grads = {h: upstream[h] * weight.repeated(h) for h in standardized}
        mean = add_up(grads.values()) * (1 / len(grads))
        slope = add_up(grads[h] * value for h, value in standardized.items()) * (1 / len(grads))
        for h, value in standardized.items():
            weight_grad[h] += upstream[h] * value
            bias_grad[h] += upstream[h]
            poses_grad[h] = (grads[h] - mean - value * slope) * scale
    return kernel.compile()


def _each_run(kernel: Kernel, shape: _Shape, *names: str) -> Iterator[tuple[dict[int, Vector], Vector, list[Array]]]:
    """Loop over the runs: their standardized components, what those were scaled by, and their position in `names`."""
    size = shape.dim // shape.groups
    for poses, *others in each_pose(kernel, shape.dim, shape.spare, "poses", *names):
        for first in range(0, shape.dim, size):
            run = {h: poses[h] for h in range(first, first + size)}
            mean = add_up(run.values()) * (1 / size)
            run = {h: value - mean for h, value in run.items()}
            scale = 1.0 / (add_up(value * value for value in run.values()) * (1 / size) + shape.eps).sqrt()
            yield {h: value * scale for h, value in run.items()}, scale, others
