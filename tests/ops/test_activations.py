import pytest
import torch
import torch.nn.functional as F

from capsnets import nn, ops


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("name", ["silu", "swish"])
def test_silu_has_two_names(name, kernels):
    capsules, shortcut = torch.randn(2, 5, 3, 4, 2, 2)
    capsules.requires_grad_()
    with ops.use_kernels(kernels):
        actual = nn.CapsuleBatchNorm(3, activation=name)(capsules, shortcut)
        expected = F.silu(nn.CapsuleBatchNorm(3)(capsules, shortcut))
    assert torch.equal(actual, expected)
    assert torch.equal(*(torch.autograd.grad(output.sum(), capsules)[0] for output in (actual, expected)))
