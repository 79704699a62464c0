"""Compiles each launch that the checks make, in place of running it, and writes out the kernel and the chip."""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.gpu_agreement import CASES, Case, relative_errors
from capsnets import nn
from capsnets.ops import dispatch

SHARED_BYTES = 99 * 1024  # of sm_86 and sm_89, which have the least
# The largest tiles that the dispatcher lets through.
LARGEST = {
    "mix": Case(lambda: nn.MixLinear(64, 64, 128, 64), (64, 64)),
    "votes": Case(lambda: nn.DynamicLinear(2, 8, 256, 16, iterations=2), (2, 8)),
}
run = triton.JITFunction.run


def pretend_driver(chip):
    target = GPUTarget("cuda", chip, 32)
    return SimpleNamespace(
        get_current_device=lambda: chip, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )


def compile_launch(kernel, *arguments, **keywords):
    for chip in (80, 90):
        triton.runtime.driver.set_active(pretend_driver(chip))
        compiled = run(kernel, *arguments, **keywords | {"warmup": True})
        assert compiled.asm["cubin"]
        assert "mix" in kernel.__module__ or "tt.dot" not in compiled.asm["ttir"], "a sum became a TF32 product"
        assert compiled.metadata.shared <= SHARED_BYTES, (kernel, compiled.metadata.shared)
        sys.stdout.write(f"{kernel.__name__} {compiled.metadata.target.arch}\n")


if __name__ == "__main__":
    triton.JITFunction.run, dispatch.GPU_TYPE = compile_launch, "cpu"
    for name, case in (CASES | LARGEST).items():
        dtype = torch.float32 if name in ("MixCaps, set", "PT, wide, in evaluation") else torch.bfloat16
        list(relative_errors(case, 1 if name == "MixCaps, map" else 5, "cpu", dtype, kernels=True))
