"""Starting a model's head as a linear probe, from one pass over the images."""

from collections.abc import Callable

import torch
from torch import Tensor

from capsnets.data.splits import Split
from capsnets.tasks.base import ProbeInputs
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.engine.objective import Objective
from capsnets.utils.modules import evaluating


def start_as_probe(objective: Objective, train: Split, validation: Split | None, cluster: Cluster) -> str:
    """Let the task fit the head, and return what it did. DDP later gives all processes the first one's weights."""
    model, device = objective.model.to(cluster.device), cluster.device

    @torch.no_grad()
    def map_images(function: Callable[[Tensor], Tensor], split: Split) -> Tensor:
        share = cluster.share(torch.arange(len(split)))
        batches = share.split(objective.config.batch_size) if len(share) else ()
        with evaluating(model), torch.autocast(device.type, torch.bfloat16, objective.autocasts):
            normalized = (objective.preprocessing.normalize(images.to(device)) for images in split.images(batches))
            results = [function(images).cpu() for images in normalized]
        return torch.cat(cluster.join(results))

    return objective.task.fit_probe(model, ProbeInputs(train, validation, objective.class_weights.cpu(), map_images))
