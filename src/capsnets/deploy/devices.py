"""Choosing where a model runs."""

import re
import warnings

import torch


def choose_device(name: str) -> torch.device:
    """The name "auto" means a CUDA GPU if there is one that this torch can run on, and otherwise the CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        if accelerator is None or accelerator.type != "cuda":
            return torch.device("cpu")
        if obstacle := _missing_code(accelerator):
            warnings.warn(f"{obstacle} Until then, the CPU is used.", RuntimeWarning, stacklevel=1)
        return torch.device("cpu" if obstacle else "cuda")
    available = ["auto", "cpu"]
    if accelerator:
        available += [accelerator.type, *(f"{accelerator.type}:{n}" for n in range(torch.accelerator.device_count()))]
    if name not in available:
        raise ValueError(f"The device {name!r} is not available here. Use {' or '.join(available)}.")
    device = torch.device(name)
    if device.type == "cuda" and (obstacle := _missing_code(device)):
        raise ValueError(obstacle)
    return device


def _missing_code(device: torch.device) -> str | None:
    """By NVIDIA's rules. Machine code (`sm`) serves later chips of its major version, and PTX (`compute`) all later.

    Running an operator would tell too, but would leave a context on this GPU from every process of a cluster.
    """
    targets = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(torch.cuda.get_arch_list()))
    if not targets:  # as under ROCm
        return None
    chip = torch.cuda.get_device_capability(device)
    for kind, major, minor, suffix in targets:
        target = int(major), int(minor)
        serves_other_majors = kind == "compute" and not suffix
        if chip == target or (chip > target and suffix != "a" and (chip[0] == target[0] or serves_other_majors)):
            return None
    return (
        f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(device)}, whose compute "
        f"capability is {chip[0]}.{chip[1]}. Install a build that has, from https://pytorch.org/get-started/locally."
    )
