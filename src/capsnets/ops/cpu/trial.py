"""Importing this tries out the compilers of the CPU kernels, and switches the kernels off if they do not work."""

from contextlib import suppress

from capsnets.ops.dispatch import BuildError, building

with suppress(BuildError), building():
    import capsnets.ops.cpu.machine  # noqa: F401
    from capsnets.ops.cpu.jit import Kernel

    Kernel().compile().run(workers=2)
