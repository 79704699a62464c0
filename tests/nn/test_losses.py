import math

import pytest
import torch

from capsnets import nn

ACTIVATIONS, LABELS = torch.tensor([[0.6, 0.3, 0.05], [0.95, 0.0, 1.0]]), torch.tensor([0, 2])


def test_margin_loss_of_a_worked_example():
    assert nn.margin_loss(ACTIVATIONS, LABELS) == pytest.approx((0.3**2 + 0.5 * 0.2**2 + 0.5 * 0.85**2) / 2)
    two_present = torch.tensor([[1, 1, 0], [1, 0, 1]])
    assert nn.margin_loss(ACTIVATIONS, two_present) == pytest.approx((0.3**2 + 0.6**2) / 2)


def test_spread_loss_equals_torchs_squared_multi_margin_loss():
    activations, labels = torch.rand(20, 7), torch.randint(7, (20,))
    expected = 7 * torch.nn.functional.multi_margin_loss(activations, labels, p=2, margin=0.4)
    torch.testing.assert_close(nn.spread_loss(activations, labels, 0.4), expected)


def test_binary_cross_entropy_of_a_worked_example():
    logits = torch.tensor([[0.6, 0.3]]).logit()
    assert nn.binary_cross_entropy_loss(logits, torch.tensor([0])) == pytest.approx(-math.log(0.6 * 0.7) / 2)


@pytest.mark.parametrize("loss", [nn.margin_loss, nn.spread_loss, nn.binary_cross_entropy_loss])
def test_losses_are_float32_and_never_broadcast(loss):
    assert loss(ACTIVATIONS.bfloat16(), LABELS).dtype == torch.float32
    for wrong in (LABELS[:1], LABELS[:, None]):
        with pytest.raises(ValueError, match="takes the shape"):
            loss(ACTIVATIONS, wrong)


@pytest.mark.parametrize("loss", [nn.margin_loss, nn.spread_loss, nn.binary_cross_entropy_loss])
def test_reductions(loss):
    by_sample = loss(ACTIVATIONS, LABELS, reduction="none")
    assert by_sample.shape == (2,)
    assert loss(ACTIVATIONS, LABELS, reduction="sum") == by_sample.sum()
    assert loss(ACTIVATIONS, LABELS, reduction="mean") == by_sample.mean()
    with pytest.raises(ValueError, match="'mean', 'sum', 'none' for reduction"):
        loss(ACTIVATIONS, LABELS, reduction="max")
