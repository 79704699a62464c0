"""The one place that chooses between a primitive's PyTorch definition and its kernels."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from capsnets.ops._compat import has_tangents, is_exporting, is_in_func_transform, is_tracing
from capsnets.ops.flops import is_counting_flops

GPU_TYPE = "cuda"
"""The device type that the Triton kernels serve. Checks in Triton's interpreter make it "cpu"."""
MAX_UNROLLED = 128  # beyond this, compiling takes many seconds
_GPU_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_kernels_enabled = True
_gpu_kernels_enabled = False
_can_build = {"cpu": True, "gpu": True}


class BuildError(RuntimeError):
    """A kernel could not be built, and has changed nothing. The definitions take over from then on."""


@contextmanager
def use_kernels(enabled: bool = True, *, gpu: bool = False) -> Iterator[None]:
    """Switch the kernels on or off, for the whole process, while the block runs.

    Args:
        enabled: whether to use the kernels where they apply. Otherwise every primitive runs its PyTorch definition,
            as it also does while a `FlopCounterMode` is active.
        gpu: also use the Triton kernels, which have not yet been run on a real GPU.
    """
    global _kernels_enabled, _gpu_kernels_enabled
    if gpu and find_spec("triton") is None:
        raise ValueError("The GPU kernels need Triton, which comes with torch's CUDA builds for Linux.")
    previous = _kernels_enabled, _gpu_kernels_enabled
    _kernels_enabled = enabled
    _gpu_kernels_enabled = gpu
    try:
        yield
    finally:
        _kernels_enabled, _gpu_kernels_enabled = previous


@contextmanager
def building(device: str = "cpu") -> Iterator[None]:
    """If the block fails, switch off the kernels of `device`, "cpu" or "gpu", say so once, and raise `BuildError`."""
    try:
        yield
    except (BuildError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # a compiler can raise nearly anything
        if _can_build[device]:
            _can_build[device] = False
            warnings.warn(
                f"capsnets could not build its {device.upper()} kernels ({error!r:.200}). "
                "It uses plain PyTorch instead, which gives the same results more slowly.",
                RuntimeWarning,
                stacklevel=1,
            )
        raise BuildError(f"A {device.upper()} kernel could not be built.") from error


def retry_without_kernels[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Call `function` again if a kernel fails to build. It must ask `can_use_kernel`, which then says no."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except BuildError:
            return function(*args, **kwargs)

    return call


def retry_backward_without_kernels(backward: Callable[..., Any]) -> Callable[..., tuple[Tensor | None, ...]]:
    """Run `backward` again if a kernel fails to build. With gradients enabled, it must differentiate the definition."""

    def call(ctx: Any, *output_grads: Tensor | None) -> tuple[Tensor | None, ...]:
        try:
            return backward(ctx, *output_grads)
        except BuildError:
            with torch.enable_grad():
                return tuple(None if grad is None else grad.detach() for grad in backward(ctx, *output_grads))

    return call


def is_on_gpu(tensor: Tensor) -> bool:
    return tensor.device.type == GPU_TYPE


def can_use_kernel(first: Tensor, *others: Tensor | None, unrolled: int = 0, fits_gpu: bool = True) -> bool:
    """Whether kernels can stand in for a definition on these operands.

    Args:
        unrolled: the size of the poses that a kernel is compiled for, if it is.
        fits_gpu: whether there is a Triton kernel, and its tiles can hold these sizes.
    """
    tensors = [first, *(tensor for tensor in others if tensor is not None)]
    if not _kernels_enabled or unrolled > MAX_UNROLLED or is_transformed(*tensors) or is_counting_flops():
        return False
    if is_on_gpu(first):
        supported = all(t.device == first.device and t.dtype in _GPU_DTYPES and t.numel() > 0 for t in tensors)
        return _gpu_kernels_enabled and fits_gpu and supported and _can_build["gpu"]
    for tensor in tensors:
        if not tensor.is_cpu or tensor.dtype != torch.float32 or tensor.numel() == 0:
            return False
    if torch.compiler.is_compiling():  # a compiled graph cannot retry, but the compiler does run an import
        import capsnets.ops.cpu.trial  # noqa: F401
    return _can_build["cpu"] and not torch.is_autocast_enabled("cpu")


def is_transformed(*operands: Tensor) -> bool:
    """Whether only plain PyTorch will do: an exported graph must stand alone, and a transform needs torch's rules."""
    return is_exporting() or is_tracing() or is_in_func_transform() or has_tangents(operands)


def differentiate_definition(
    definition: Callable[..., Tensor], operands: Sequence[Tensor | None], output_grad: Tensor
) -> list[Tensor | None]:
    """Gradients that can be differentiated again, which a kernel's cannot.

    A kernel's backward pass calls this under `create_graph=True`.
    """
    # Aliases keep apart the gradients of operands that were computed from one another.
    aliases = [None if operand is None else operand.view_as(operand) for operand in operands]
    wanted = [alias for alias in aliases if alias is not None and alias.requires_grad]
    grads = iter(torch.autograd.grad(definition(*aliases), wanted, output_grad, create_graph=True))
    return [next(grads) if alias is not None and alias.requires_grad else None for alias in aliases]
