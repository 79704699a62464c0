"""The max pooling kernel against torch's own."""

import math

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from capsnets.ops.max_pool.functional import halve_by_max


@given(st.integers(1, 3), st.sampled_from([(1, 1), (5, 2), (16, 2), (7, 5)]), st.integers(2, 7), st.integers(2, 7))
def test_values_and_gradients_are_torchs_with_ties_and_odd_sides(shared_out, batch, width, rows, columns):
    capsules = torch.randint(-2, 3, (batch, *width, rows, columns)).float().requires_grad_()
    results = halve_by_max(capsules), F.max_pool2d(capsules.flatten(1, 2), 2).unflatten(1, width)
    upstream = torch.randn(results[0].shape)
    assert torch.equal(*results)
    assert torch.equal(*(torch.autograd.grad(result, capsules, upstream)[0] for result in results))


def test_nan_and_infinity_are_kept_wherever_they_lie():
    for special in (math.nan, math.inf):
        capsules = torch.zeros(4, 4).fill_diagonal_(special).view(4, 1, 1, 2, 2)
        torch.testing.assert_close(halve_by_max(capsules), torch.full((4, 1, 1, 1, 1), special), equal_nan=True)
