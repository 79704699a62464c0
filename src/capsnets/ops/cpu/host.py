"""What the kernels assume of this CPU."""

import llvmlite.binding

REGISTER_LANES = 16 if llvmlite.binding.get_host_cpu_features().get("avx512f") else 8
"""The floats in a vector. LLVM compiles either width for any CPU, so the tests set the other one too."""
HAS_BFLOAT16 = bool(llvmlite.binding.get_host_cpu_features().get("avx512bf16"))
"""Whether it multiplies bfloat16 itself, which makes torch's own convolutions faster under autocast."""
