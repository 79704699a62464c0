"""Measuring the memory that autograd keeps."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn


@contextmanager
def record_saved_bytes(model: nn.Module) -> Iterator[list[int]]:
    """Collect the size of each block of memory that autograd keeps, apart from `model`'s weights."""
    sizes: list[int] = []
    kept = [tensor.untyped_storage() for tensor in chain(model.parameters(), model.buffers())]
    seen = {storage.data_ptr() or id(storage) for storage in kept}

    def record(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if (address := storage.data_ptr() or id(storage)) not in seen:  # the meta device has no addresses
            seen.add(address)
            sizes.append(storage.nbytes())
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        yield sizes
