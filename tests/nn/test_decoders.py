import pytest
import torch

from capsnets import nn

pytestmark = pytest.mark.parametrize("kind", [nn.LinearDecoder, nn.TransposedConvDecoder])


@pytest.mark.parametrize("size", [(28, 28), (9, 14), (224, 50)])
def test_draws_from_the_chosen_capsule_alone(kind, size):
    decoder, poses = kind(5, 4, 3, size), torch.randn(2, 5, 4, requires_grad=True)
    images = decoder(poses, torch.tensor([3, 0]))
    assert images.shape == (2, 3, *size)
    assert 0 <= images.min() < images.max() <= 1
    assert torch.autograd.grad(images.sum(), poses)[0].any(2).nonzero().tolist() == [[0, 3], [1, 0]]


def test_without_labels_it_keeps_the_longest(kind):
    decoder, poses = kind(5, 4, 1, 8), torch.rand(2, 5, 4)
    poses[0, 4], poses[1, 1] = -2, 2
    assert torch.equal(decoder(poses), decoder(poses, torch.tensor([4, 1])))


def test_weights_stop_growing_with_the_image(kind):
    small, large = (sum(weight.numel() for weight in kind(10, 16, 1, side).parameters()) for side in (64, 512))
    assert small == large
