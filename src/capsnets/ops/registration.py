"""Registers kernels with `torch.library`, without importing them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch


def define_operator(name: str, schema: str, cpu_module: str, outputs_like: Callable[..., Any]) -> Any:
    """Define `torch.ops.capsnets.<name>`.

    Args:
        cpu_module: the module whose function `name` is the CPU kernel. The first call imports it.
        outputs_like: returns empty tensors with the shapes and strides of the kernel's results.
    """
    qualified_name = f"capsnets::{name}"
    torch.library.define(qualified_name, schema)
    torch.library.impl(qualified_name, "cpu", lambda *operands: getattr(import_module(cpu_module), name)(*operands))
    torch.library.register_fake(qualified_name, outputs_like)
    return getattr(torch.ops.capsnets, name).default
