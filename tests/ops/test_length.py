import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsnets import ops
from capsnets.nn import Lengths, Squash
from tests import oracles
from tests.agreement import assert_agrees

pytestmark = pytest.mark.usefixtures("shared_out")


@pytest.mark.parametrize("shape", [(4, 5, 8), (2, 3, 4, 5, 6)])
def test_agree_with_their_formulas(path, shape):
    assert_agrees(Squash(), lambda _, capsules: oracles.squash(capsules), [shape], path)
    assert_agrees(Lengths(), lambda _, capsules: (capsules**2).sum(2) ** 0.5, [shape], path)


@given(st.integers(-2, 37))
def test_squash_keeps_the_direction_and_bounds_the_length(exponent):
    capsules = (torch.randn(3, 4, 8) * 10.0**exponent).requires_grad_()
    squashed, exact = ops.squash(capsules), capsules.detach().double()
    squared = exact.square().sum(2)
    torch.testing.assert_close(squashed.double().norm(dim=2), squared / (1 + squared), atol=1e-5, rtol=1e-5)
    assert torch.cosine_similarity(squashed.double(), exact, dim=2).min() > 0.99999
    assert torch.autograd.grad(squashed.sum(), capsules)[0].isfinite().all()


def test_half_precision_does_not_overflow():
    capsules = torch.full((1, 1, 8), 100, dtype=torch.float16)
    assert ops.squash(capsules).flatten().tolist() == pytest.approx([8**-0.5] * 8, rel=1e-3)
    assert ops.lengths(capsules).item() == pytest.approx(100 * 8**0.5, rel=1e-3)
