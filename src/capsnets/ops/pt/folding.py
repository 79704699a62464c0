"""When a GPU runs a PT layer as one ordinary convolution."""

from torch import Tensor

_MAX_DIM = 16
_MAX_DENSE_WEIGHTS = 2**21


def is_dense_faster(prediction: Tensor, tuning: Tensor) -> bool:
    """For `[in_capsules, in_dim, out_dim]` and `[out_dim, out_capsules, in_capsules, *kernel_size]`.

    The dense form has `in_dim` times the arithmetic, but narrow groups leave most of the tensor cores idle. The
    choice follows from the shapes and not from a timing, so it is the same in every run.
    """
    in_dim = prediction.shape[1]
    return in_dim <= _MAX_DIM and in_dim * tuning.numel() <= _MAX_DENSE_WEIGHTS
