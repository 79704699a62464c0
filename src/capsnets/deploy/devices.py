"""Choosing where a model runs."""

import torch


def choose_device(name: str) -> torch.device:
    """The name "auto" means a CUDA GPU if there is one, and otherwise the CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return torch.device("cuda" if accelerator and accelerator.type == "cuda" else "cpu")
    available = ["auto", "cpu"]
    if accelerator:
        available += [accelerator.type, *(f"{accelerator.type}:{n}" for n in range(torch.accelerator.device_count()))]
    if name not in available:
        raise ValueError(f"The device {name!r} is not available here. Use {' or '.join(available)}.")
    return torch.device(name)
