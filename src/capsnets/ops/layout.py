"""Moving between feature maps, capsule maps and capsule sets.

Layers return capsule maps that lie in memory as `[batch, H, W, dim, capsules]`. Any other strides
give the same values, at the cost of a copy.

An exported graph has no strides, so there each change of order would be a copy. It keeps its maps plain.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from capsnets.ops._compat import is_exporting
from capsnets.ops.checks import check_capsule_map, check_capsule_set, check_shape

TO_STORAGE_ORDER = (0, 3, 4, 2, 1)
FROM_STORAGE_ORDER = (0, 4, 3, 1, 2)


def to_storage_order(capsules: Tensor) -> Tensor:
    """View `[batch, capsules, dim, H, W]` as `[batch, H, W, dim, capsules]`."""
    return capsules.permute(TO_STORAGE_ORDER)


def from_storage_order(stored: Tensor) -> Tensor:
    """View `[batch, H, W, dim, capsules]` as `[batch, capsules, dim, H, W]`."""
    return stored.permute(FROM_STORAGE_ORDER)


def apply_to_planes(operation: Callable[[Tensor], Tensor], capsules: Tensor) -> Tensor:
    """Apply an image operation, such as pooling, to every pose component of `[batch, capsules, dim, H, W]`.

    It sees `[batch, dim * capsules, H, W]`, channels-last, and must keep the pose components in order.
    """
    planes = operation(_as_planes(capsules))
    dim = capsules.shape[2]
    return planes.unflatten(1, (dim, planes.shape[1] // dim)).transpose(1, 2)


def apply_to_poses(operation: Callable[[Tensor], Tensor], capsules: Tensor) -> Tensor:
    """Apply an operation on `[count, dim, capsules]` to a capsule set or a capsule map."""
    if capsules.ndim == 3:
        return operation(capsules.mT).mT
    if is_exporting():
        return operation(capsules.flatten(3).flatten(0, 1)).view(capsules.shape)
    stored = to_storage_order(capsules)
    return from_storage_order(operation(stored.flatten(0, 2)).unflatten(0, stored.shape[:3]))


def _as_planes(capsules: Tensor) -> Tensor:
    if is_exporting():
        return capsules.transpose(1, 2).flatten(1, 2)
    return to_storage_order(capsules).flatten(3).permute(0, 3, 1, 2)


def new_capsule_map(like: Tensor, shape: Sequence[int]) -> Tensor:
    """An uninitialized `[batch, capsules, dim, H, W]` in storage order, with the dtype and device of `like`."""
    return torch.empty_permuted(shape, TO_STORAGE_ORDER, dtype=like.dtype, device=like.device)


def to_capsule_map(features: Tensor, dim: int = 1) -> Tensor:
    """Read each run of `dim` consecutive channels as a capsule.

    Args:
        features: `[batch, channels, H, W]`.
        dim: the size of a pose. It must divide `channels`.

    Returns:
        A view `[batch, channels / dim, dim, H, W]`.
    """
    check_shape("to_capsule_map", features, batch=None, channels=None, H=None, W=None)
    if dim < 1 or features.shape[1] % dim:
        raise ValueError(f"{features.shape[1]} channels do not split into capsules of size {dim}; use a divisor.")
    return features.unflatten(1, (features.shape[1] // dim, dim))


def to_feature_map(capsules: Tensor) -> Tensor:
    """Read each pose component as a channel. It is the inverse of `to_capsule_map`.

    Args:
        capsules: `[batch, capsules, dim, H, W]`.

    Returns:
        `[batch, capsules * dim, H, W]`.
    """
    check_capsule_map("to_feature_map", capsules)
    return capsules.flatten(1, 2)


def to_scalars(capsules: Tensor) -> Tensor:
    """`[batch, capsules, dim, H, W]` -> `[batch, dim * capsules, 1, H, W]`, without a copy in the fast layout."""
    if is_exporting():
        return _as_planes(capsules).unsqueeze(2)
    return from_storage_order(to_storage_order(capsules).flatten(3).unsqueeze(3))


def from_scalars(scalars: Tensor, dim: int) -> Tensor:
    """The inverse of `to_scalars`."""
    return scalars.squeeze(2).unflatten(1, (dim, scalars.shape[1] // dim)).transpose(1, 2)


def flatten_positions(capsules: Tensor) -> Tensor:
    """Turn a map into one set that holds the capsules of all positions, row by row.

    Args:
        capsules: `[batch, capsules, dim, H, W]`.

    Returns:
        `[batch, H * W * capsules, dim]`.
    """
    check_capsule_map("flatten_positions", capsules)
    return capsules.permute(0, 2, 3, 4, 1).flatten(2).transpose(1, 2)


def unflatten_positions(capsules: Tensor, height: int, width: int) -> Tensor:
    """Turn a set into a map. It is the inverse of `flatten_positions`.

    Args:
        capsules: `[batch, height * width * capsules, dim]`.
        height: the number of rows in the map.
        width: the number of columns.

    Returns:
        `[batch, capsules, dim, height, width]`.
    """
    check_capsule_set("unflatten_positions", capsules)
    count = capsules.shape[1]
    if min(height, width) < 1 or count % (height * width):
        raise ValueError(f"{count} capsules do not fill a {height}x{width} grid; its area must divide {count}.")
    return capsules.unflatten(1, (height, width, count // (height * width))).permute(0, 3, 4, 1, 2)


def concatenate_capsules(maps: Sequence[Tensor]) -> Tensor:
    """Join maps along their capsules, keeping the memory layout that the kernels read fastest.

    Args:
        maps: each `[batch, capsules_i, dim, H, W]`.

    Returns:
        `[batch, sum of capsules_i, dim, H, W]`.
    """
    return _concatenate(maps, 1)


def concatenate_poses(maps: Sequence[Tensor]) -> Tensor:
    """Join maps along their poses, keeping the memory layout that the kernels read fastest.

    Args:
        maps: each `[batch, capsules, dim_i, H, W]`.

    Returns:
        `[batch, capsules, sum of dim_i, H, W]`.
    """
    return _concatenate(maps, 2)


def _concatenate(maps: Sequence[Tensor], axis: int) -> Tensor:
    if is_exporting():
        return torch.cat(list(maps), axis)
    return from_storage_order(torch.cat(list(map(to_storage_order, maps)), TO_STORAGE_ORDER.index(axis)))
