import pytest
import torch
import torch.nn.functional as F

from capsnets import ops
from capsnets.ops.pt.definition import dense_weight, predict_and_tune


@pytest.mark.parametrize("in_dim", [1, 4])
def test_the_dense_weight_computes_both_stages(in_dim):
    capsules = torch.randn(2, 3, in_dim, 7, 6).double()
    prediction, tuning = torch.randn(3, in_dim, 2).double(), torch.randn(2, 5, 3, 3, 2).double()
    weight = dense_weight(prediction, tuning).permute(1, 0, 3, 2, 4, 5).reshape(5 * 2, 3 * in_dim, 3, 2)
    expected = predict_and_tune(capsules, prediction, tuning, (1, 1), (0, 0), (1, 1))
    torch.testing.assert_close(F.conv2d(ops.to_feature_map(capsules), weight), ops.to_feature_map(expected))
