"""What the CPU kernels share. Nothing here is imported until a kernel is needed."""
