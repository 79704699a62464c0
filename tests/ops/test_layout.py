import pytest
import torch

from capsnets import ops


def test_consecutive_channels_form_a_capsule():
    features = torch.randn(2, 12, 3, 5)
    capsules = ops.to_capsule_map(features, 4)
    assert torch.equal(capsules[:, 2, 1], features[:, 9])
    assert torch.equal(ops.to_feature_map(capsules), features)


def test_positions_are_flattened_row_by_row():
    capsules = torch.randn(2, 3, 4, 5, 6)
    flat = ops.flatten_positions(capsules)
    assert torch.equal(flat[:, (2 * 6 + 4) * 3 + 1], capsules[:, 1, :, 2, 4])
    assert torch.equal(ops.unflatten_positions(flat, 5, 6), capsules)


def test_concatenation_is_along_capsules():
    maps = [torch.randn(2, count, 4, 3, 3) for count in (1, 5)]
    assert torch.equal(ops.concatenate_capsules(maps), torch.cat(maps, 1))


def test_sizes_that_do_not_divide_are_refused():
    with pytest.raises(ValueError, match="10 channels do not split into capsules of size 4"):
        ops.to_capsule_map(torch.zeros(1, 10, 2, 2), 4)
    with pytest.raises(ValueError, match="10 capsules do not fill a 2x2 grid"):
        ops.unflatten_positions(torch.zeros(1, 10, 2), 2, 2)
