"""Every private name of torch and Numba that the library uses, each with a public fallback.

A release that drops one of them costs some speed, and never the answer.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode


def _find(name: str) -> Any:
    """The object with this dotted name, or `None`."""
    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        return None


_dispatch_keys = _find("torch:_C._dispatch_keys")
_raw_keys = _find("torch:_C.DispatchKeySet.raw_repr")
_profiler_enabled = _find("torch:_C._autograd._profiler_enabled")
_count_dispatch_modes = _find("torch:_C._len_torch_dispatch_stack")
_transforms_active = _find("torch:_C._are_functorch_transforms_active")
_is_tracing = _find("torch:jit.is_tracing")
_HAS_EXPORT_FLAG = _find("torch:compiler._is_exporting_flag") is not None
_HAS_DUAL_LEVEL = _find("torch:autograd.forward_ad._current_level") is not None
_HOOKS = ("forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks")
_GLOBAL_HOOKS = [_find(f"torch:nn.modules.module._global_{kind}") for kind in _HOOKS]
_HAS_HOOK_TABLES = None not in _GLOBAL_HOOKS and all(hasattr(nn.Module(), f"_{kind}") for kind in _HOOKS)
_CAN_INSPECT_DISPATCHER = all((_dispatch_keys, _raw_keys, _profiler_enabled, _count_dispatch_modes))


def _keys_of_a_new_tensor(inference: bool) -> int:
    with torch.inference_mode(inference):
        return _raw_keys(_dispatch_keys(torch.empty(0, device="cpu")))


_PLAIN_TYPES = (Tensor, nn.Parameter)
_PLAIN_KEYS = [_keys_of_a_new_tensor(inference) for inference in (False, True)] if _CAN_INSPECT_DISPATCHER else []


def needs_dispatcher(operands: Sequence[object]) -> bool:
    """Whether a compiler, a profiler, a mode or a special tensor may have to see an operator's call."""
    if not _CAN_INSPECT_DISPATCHER or torch.compiler.is_compiling() or _profiler_enabled() or _count_dispatch_modes():
        return True
    return any(
        isinstance(operand, Tensor)
        and (type(operand) not in _PLAIN_TYPES or _raw_keys(_dispatch_keys(operand)) not in _PLAIN_KEYS)
        for operand in operands
    )


def is_exporting() -> bool:
    """In torch 2.11 the public function also answers yes under `torch.compile`, which would forgo the kernels."""
    if _HAS_EXPORT_FLAG:
        return vars(torch.compiler)["_is_exporting_flag"]
    return torch.compiler.is_exporting()


def is_tracing() -> bool:
    """Whether `torch.jit.trace` is at work, in the releases that have it."""
    return _is_tracing is not None and _is_tracing()


class _WithoutSetupContext(torch.autograd.Function):
    """The transforms of `torch.func` refuse a function of this form."""

    @staticmethod
    def forward(_ctx: Any) -> None:
        return None


def is_in_func_transform() -> bool:
    """Whether `vmap`, `grad` or another transform of `torch.func` may be at work."""
    if _transforms_active is not None:
        return _transforms_active()
    if torch.compiler.is_compiling():
        return True
    try:
        _WithoutSetupContext.apply()
    except RuntimeError:
        return True
    return False


def has_tangents(tensors: Iterable[Tensor]) -> bool:
    """Whether forward-mode differentiation may follow any of `tensors`."""
    if _HAS_DUAL_LEVEL:
        return forward_ad._current_level >= 0
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)


def has_hooks(module: nn.Module) -> bool:
    """Whether calling `module` may do more than its class's `forward` does."""
    if "forward" in vars(module):
        return True
    if _HAS_HOOK_TABLES:
        if module._forward_pre_hooks or module._forward_hooks or module._backward_pre_hooks or module._backward_hooks:
            return True
        return any(_GLOBAL_HOOKS)
    if torch.compiler.is_compiling():
        return True
    # A hook's handle leads to the table that it was put in.
    for register in (
        module.register_forward_pre_hook,
        module.register_forward_hook,
        module.register_full_backward_pre_hook,
        module.register_full_backward_hook,
        nn.modules.module.register_module_forward_pre_hook,
        nn.modules.module.register_module_forward_hook,
    ):
        with register(lambda *_: None) as handle:
            if len(handle.hooks_dict_ref() or ()) > 1:
                return True
    return False


_FOREACH = {method: _find(f"torch:_foreach_{method}") for method in ("add", "add_", "sub_", "mul_")}


def foreach(method: str, tensors: Sequence[Tensor], *arguments: Any, **options: Any) -> Any:
    """Call a `Tensor` method on each of `tensors`. An argument that is a list or a tuple has an entry for each."""
    if _FOREACH[method] is not None:
        return _FOREACH[method](tensors, *arguments, **options)
    columns = [values if isinstance(values, list | tuple) else [values] * len(tensors) for values in arguments]
    return [getattr(tensor, method)(*row, **options) for tensor, *row in zip(tensors, *columns, strict=True)]


def watch_tensors(callback: Callable[[Tensor], None]) -> AbstractContextManager[Any]:
    """Within the block, call `callback` on each tensor that an operator takes or returns.

    The fallback sees the forward pass and the gradients of its results, but no operator's temporaries.
    """

    def run(operator: Callable[..., Any], arguments: Any, options: Any) -> tuple[Any, list[Tensor]]:
        result = operator(*arguments, **options or {})
        tensors = _tensors_in([arguments, result])
        for tensor in tensors:
            callback(tensor)
        return result, tensors

    class Functions(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result, tensors = run(func, args, kwargs)
            for tensor in tensors:
                if tensor.requires_grad:
                    tensor.register_hook(lambda grad: None if grad is None else callback(grad))
            return result

    dispatch_mode: Any = _find("torch.utils._python_dispatch:TorchDispatchMode")
    if dispatch_mode is None:
        return Functions()

    class Operators(dispatch_mode):  # type: ignore[misc]
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return run(func, args, kwargs)[0]

    return Operators()


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


@cache
def llvm_lock() -> AbstractContextManager[Any]:
    """Numba's own lock on compiling, where it can be had, since the two share one LLVM."""
    return _find("numba.core.compiler_lock:global_compiler_lock") or threading.RLock()
