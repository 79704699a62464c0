"""The one place that chooses between a primitive's PyTorch definition and its kernels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.autograd import forward_ad

GPU_TYPE = "cuda"
"""The device type that the Triton kernels serve. Checks in Triton's interpreter make it "cpu"."""
MAX_UNROLLED = 128  # beyond this, compiling takes many seconds
_GPU_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_kernels_enabled, _gpu_kernels_enabled = True, False


def _keys(tensor: Tensor) -> int:
    return torch._C._dispatch_keys(tensor).raw_repr()


def _keys_of_a_new_tensor(inference: bool) -> int:
    with torch.inference_mode(inference):
        return _keys(torch.empty(0, device="cpu"))


_PLAIN_TYPES, _PLAIN_KEYS = (Tensor, torch.nn.Parameter), tuple(map(_keys_of_a_new_tensor, (False, True)))


@contextmanager
def use_kernels(enabled: bool = True, *, gpu: bool = False) -> Iterator[None]:
    """Switch the tuned kernels on or off, for the whole process, while the block runs.

    Args:
        gpu: also use the Triton kernels, which have not yet been run on a real GPU.
    """
    global _kernels_enabled, _gpu_kernels_enabled
    if gpu and find_spec("triton") is None:
        raise ValueError("The GPU kernels need Triton, which comes with torch's CUDA builds for Linux.")
    before = _kernels_enabled, _gpu_kernels_enabled
    _kernels_enabled, _gpu_kernels_enabled = enabled, gpu
    try:
        yield
    finally:
        _kernels_enabled, _gpu_kernels_enabled = before


def is_on_gpu(tensor: Tensor) -> bool:
    return tensor.device.type == GPU_TYPE


def kernels_take(first: Tensor, *others: Tensor | None, unrolled: int = 0, fits_gpu: bool = True) -> bool:
    """Whether kernels can stand in for a definition on these operands.

    Args:
        unrolled: the size of the poses that a kernel is compiled for, if it is.
        fits_gpu: whether there is a Triton kernel, and its tiles can hold these sizes.
    """
    if not _kernels_enabled or unrolled > MAX_UNROLLED or is_transformed():
        return False
    tensors = [first, *(tensor for tensor in others if tensor is not None)]
    if is_on_gpu(first):
        suit = all(t.device == first.device and t.dtype in _GPU_DTYPES and t.numel() > 0 for t in tensors)
        return _gpu_kernels_enabled and fits_gpu and suit
    suit = all(t.is_cpu and t.dtype == torch.float32 and t.numel() > 0 for t in tensors)
    return suit and not torch.is_autocast_enabled("cpu")


def needs_dispatcher(operands: Sequence[object]) -> bool:
    """Whether a compiler, a profiler, a mode or a special tensor must see an operator's call."""
    if torch.compiler.is_compiling() or torch._C._autograd._profiler_enabled() or torch._C._len_torch_dispatch_stack():
        return True
    return any(
        isinstance(operand, Tensor) and (type(operand) not in _PLAIN_TYPES or _keys(operand) not in _PLAIN_KEYS)
        for operand in operands
    )


def is_exporting() -> bool:
    """In torch 2.11, the public function for this flag also answers yes under `torch.compile`."""
    return torch.compiler._is_exporting_flag


def is_transformed() -> bool:
    """Whether only plain PyTorch will do: an exported graph must stand alone, and a transform needs torch's rules."""
    return (
        is_exporting()
        or torch.jit.is_tracing()  # type: ignore[attr-defined]
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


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
