"""What a training step costs in time and in memory."""

import json
import time
import weakref
from functools import cache
from typing import Any

import torch
from torch import Tensor

from capsnets.deploy.devices import choose_device
from capsnets.ops._compat import watch_tensors
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.setup.preparation import prepare
from capsnets.training.setup.request import make_request
from capsnets.training.worker import make_loop
from capsnets.utils.modules import fork_random_state

_TIMED_STEPS = 3


def estimate_seconds(runs: list[dict[str, Any]]) -> float:
    """From a few real steps of each. Runs that differ only in their seed or their augmentation are timed once."""

    @cache
    def seconds(settings: str) -> float:
        given = json.loads(settings)
        request = make_request(**given, fold=1 if "folds" in given else None)
        cluster = Cluster(choose_device(request.config.device))
        loop = make_loop(prepare(request, None, cluster), cluster)
        ends = []
        with fork_random_state(cluster.device):
            for loss, _ in zip(loop.steps(), range(_TIMED_STEPS + 1), strict=False):
                loss.item()
                ends.append(time.perf_counter())
        # The first step compiles, and is left out.
        return given.get("folds", 1) * loop.total_steps * (ends[-1] - ends[0]) / max(len(ends) - 1, 1)

    alike = ({name: value for name, value in run.items() if name not in ("seed", "shift", "rotate")} for run in runs)
    return sum(seconds(json.dumps(run, sort_keys=True)) for run in alike)


class _LiveBytes:
    """Follows the memory of each tensor that it is shown, until that is freed."""

    def __init__(self) -> None:
        self.peak = 0
        self._live: dict[int, tuple[int, int]] = {}

    def track(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._live:
            self._live[id(storage)] = storage.data_ptr(), storage.nbytes()
            weakref.finalize(storage, self._live.pop, id(storage))
            bytes_by_address = dict(self._live.values())  # storages at one address count once
            self.peak = max(self.peak, sum(bytes_by_address.values()))


def peak_megabytes(model: Any, batch_size: int) -> float:
    """The most that the tensors of a forward and backward pass take at once, weights and gradients included."""
    images = model.blank_images(batch_size)
    live = _LiveBytes()
    with torch.enable_grad(), watch_tensors(live.track):
        outputs = model.train().forward_all(images)
        torch.stack([output.sum() for output in outputs]).sum().backward()
    model.zero_grad()
    return round(live.peak / 1e6, 1)
