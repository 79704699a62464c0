"""The processes that `srun` has started, however it was asked for them."""

import os

import torch
from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment

_FIRST_PORT, _PORTS = 15000, 10000


class SlurmTask(ClusterEnvironment):
    """Tells Lightning that each task is a machine with one device.

    Its own `SLURMEnvironment` takes only `--ntasks-per-node`, and only tasks that see all of their machine's GPUs.
    """

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        nodes = os.environ.get("SLURM_STEP_NODELIST", "127.0.0.1")
        return os.environ.get("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(nodes)

    @property
    def main_port(self) -> int:
        """Steps that share a machine get different ones."""
        job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        return int(os.environ.get("MASTER_PORT", _FIRST_PORT + (job + 101 * step) % _PORTS))

    @staticmethod
    def detect() -> bool:
        return "SLURM_STEP_NUM_TASKS" in os.environ

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    def global_rank(self) -> int:
        return int(os.environ["SLURM_PROCID"])

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()

    def set_world_size(self, size: int) -> None:
        """srun has decided it."""

    def set_global_rank(self, rank: int) -> None:
        """srun has decided it."""


def task_gpu() -> int:
    """The index of this task's GPU. Under `--gpus-per-task` it sees only its own, and otherwise its machine's."""
    return int(os.environ["SLURM_LOCALID"]) % torch.cuda.device_count()
