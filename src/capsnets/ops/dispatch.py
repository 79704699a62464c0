"""The one place that chooses between a primitive's PyTorch definition and its kernel."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.autograd import forward_ad

MAX_UNROLLED = 128  # beyond this, compiling takes many seconds
_kernels_enabled = True


@contextmanager
def use_kernels(enabled: bool) -> Iterator[None]:
    """Switch the tuned kernels on or off, for the whole process, while the block runs."""
    global _kernels_enabled
    before, _kernels_enabled = _kernels_enabled, enabled
    try:
        yield
    finally:
        _kernels_enabled = before


def kernels_take(*tensors: Tensor | None, unrolled: int = 0) -> bool:
    """Whether the CPU kernels can stand in for a definition on these operands.

    Args:
        unrolled: the size of the poses that a kernel is compiled for, if it is.
    """
    return (
        _kernels_enabled
        and all(
            tensor is None or (tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() > 0)
            for tensor in tensors
        )
        and not torch.is_autocast_enabled("cpu")
        and not is_transformed()
        and unrolled <= MAX_UNROLLED
    )


def is_transformed() -> bool:
    """Whether only plain PyTorch will do: an exported graph must stand alone, and a transform needs torch's rules."""
    return (
        torch.compiler.is_exporting()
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
