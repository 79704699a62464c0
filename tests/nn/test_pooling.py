import torch
from hypothesis import given, settings

from capsnets.nn import AdaptiveMeanPool2d, GatedPool, MeanPool, MeanPool2d
from tests import oracles
from tests.agreement import assert_agrees, layouts


@settings(max_examples=4)
@given(layouts)
def test_pools_agree_with_loops(path, layout):
    def mean(_, capsules):
        return sum(capsules.flatten(3).unbind(3)) / 24

    def blocks(_, capsules):
        return sum(capsules[..., row::2, column::3] for row in range(2) for column in range(3)) / 6

    for layer, oracle in (
        (GatedPool(5, 3), oracles.gated_pool),
        (MeanPool(), mean),
        (MeanPool2d((2, 3)), blocks),
        (AdaptiveMeanPool2d(2), blocks),
    ):
        assert_agrees(layer, oracle, [(2, 5, 3, 4, 6)], path, layout)


def test_gated_pool_survives_float16():
    pooled = GatedPool(2, 8).half()(torch.full((1, 2, 8, 3, 3), 1000, dtype=torch.float16))
    torch.testing.assert_close(pooled.norm(dim=2), torch.ones(1, 2, dtype=torch.float16))
