"""The processes that share a run: one alone, or several through Lightning Fabric's DDP."""

import gc
import multiprocessing
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from capsnets.deploy.devices import choose_device

# How torchrun and srun tell each process that they start the number of all of them, and of machines.
_LAUNCHERS = {"torchrun": ("WORLD_SIZE", "GROUP_WORLD_SIZE"), "srun": ("SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES")}
_USERS_ERRORS = (ValueError, OSError, FloatingPointError)


class Cluster:
    """This process, which is alone unless it has a `fabric`."""

    def __init__(self, device: torch.device, fabric: Any = None) -> None:
        self.device = device
        self._fabric = fabric
        self.rank: int = fabric.global_rank if fabric else 0
        self.size: int = fabric.world_size if fabric else 1

    def wrap(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the processes."""
        return self._fabric.strategy.setup_module(module) if self._fabric else module

    def share(self, items: Tensor) -> Tensor:
        """This process's part of the first axis."""
        return items.tensor_split(self.size)[self.rank]

    def sum(self, tensor: Tensor) -> Tensor:
        return self._fabric.strategy.all_reduce(tensor.clone(), reduce_op="sum") if self._fabric else tensor

    def join(self, part: list[Any]) -> list[Any]:
        """All processes' lists, one after another."""
        if not self._fabric:
            return part
        parts: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(parts, part)
        return [item for process_items in parts for item in process_items]

    def on_first[Result](self, action: Callable[[], Result]) -> Result:
        """Run `action` in the first process alone. All get its result, or its error."""
        if not self._fabric:
            return action()
        outcome = self._fabric.strategy.broadcast(_attempt(action) if self.rank == 0 else None)
        if isinstance(outcome, _USERS_ERRORS):
            raise outcome
        return outcome


def launch[Result](
    work: Callable[[Cluster], Result], device_name: str, devices: int | None, find_unused_parameters: bool = False
) -> Result:
    """Run `work` in each process: those that a launcher has started, or else `devices` new ones, or this one.

    Args:
        find_unused_parameters: as `DistributedDataParallel` takes it.
    """
    device = choose_device(device_name)
    launcher = next((name for name, counts in _LAUNCHERS.items() if all(map(os.environ.get, counts))), None)
    processes, nodes = (int(os.environ[name]) for name in _LAUNCHERS[launcher]) if launcher else (1, 1)
    if processes == 1:
        launcher, processes = None, devices or 1
    elif devices not in (None, processes // nodes) or (launcher == "torchrun" and processes % nodes):
        raise ValueError(
            f"{launcher} started {processes} processes on {nodes} machines. "
            "Start the same number on each, and leave devices unset."
        )
    if processes == 1:
        return work(Cluster(device))
    if device.type not in ("cpu", "cuda") or device.index is not None:
        raise ValueError(f"Several devices must be cpu or cuda, not {device}. Choose GPUs with CUDA_VISIBLE_DEVICES.")
    fabric = _make_fabric(device.type, launcher, processes, nodes, find_unused_parameters)
    errors = None if launcher else multiprocessing.get_context("spawn").SimpleQueue()
    try:
        return fabric.launch(partial(_work_in_process, work, errors))
    except torch.multiprocessing.ProcessRaisedException:
        if errors is None or errors.empty():
            raise
        raise errors.get() from None  # as it was raised, not as the text of a traceback


def _make_fabric(
    device_type: str, launcher: str | None, processes: int, nodes: int, find_unused_parameters: bool = False
) -> Any:
    from lightning_fabric import Fabric  # slow to import
    from lightning_fabric.plugins.environments.lightning import LightningEnvironment
    from lightning_fabric.plugins.environments.torchelastic import TorchElasticEnvironment
    from lightning_fabric.strategies.ddp import DDPStrategy

    from capsnets.training.distributed.slurm import SlurmTask, task_gpu

    strategy = DDPStrategy(start_method="popen" if launcher else "spawn", find_unused_parameters=find_unused_parameters)
    if launcher == "srun":
        task_devices = [task_gpu()] if device_type == "cuda" else 1
        return Fabric(
            accelerator=device_type, strategy=strategy, devices=task_devices, num_nodes=processes, plugins=SlurmTask()
        )
    devices = processes // nodes
    if device_type == "cuda" and devices > torch.cuda.device_count():
        raise ValueError(f"{devices} devices were asked for, but there are {torch.cuda.device_count()} GPUs.")
    environment = TorchElasticEnvironment() if launcher else LightningEnvironment()
    return Fabric(accelerator=device_type, strategy=strategy, devices=devices, num_nodes=nodes, plugins=environment)


def is_first_process() -> bool:
    """False in the others that a launcher has started, once they have joined."""
    return not (
        torch.distributed.is_available() and torch.distributed.is_initialized() and torch.distributed.get_rank()
    )


def _work_in_process[Result](work: Callable[[Cluster], Result], errors: Any, fabric: Any) -> Result:
    try:
        result = work(Cluster(fabric.device, fabric))
        # Left to the interpreter's exit, DDP's threads would free their tensors too late, which aborts the process.
        gc.collect()
        fabric.barrier()
        return result
    except _USERS_ERRORS as error:
        if errors is not None:
            errors.put(error)
        raise


def _attempt[Result](action: Callable[[], Result]) -> Result | Exception:
    try:
        return action()
    except _USERS_ERRORS as error:
        return error
