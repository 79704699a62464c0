import pytest
import torch
import torch.nn.functional as F

from capsnets.data.augment import draw_warps, erase, warp
from capsnets.settings import AugmentationSettings


def draw(count, **limits):
    return draw_warps(AugmentationSettings(**limits), count, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("flip", [False, True])
def test_shifts_and_flips_are_exactly_the_crops_of_a_padded_image(flip):
    image = torch.randint(1, 256, (2, 5, 8), dtype=torch.uint8)
    padded = F.pad(image, (1, 1, 1, 1))
    crops = [padded[:, row : row + 5, column : column + 8] for row in range(3) for column in range(3)]
    crops += [crop.flip(2) for crop in crops] if flip else []
    results = warp(image.expand(300, -1, -1, -1), draw(300, shift=1, flip=flip))
    distances = (results[:, None] - torch.stack(crops)).abs().amax((2, 3, 4))
    assert distances.amin(1).max() < 0.01
    assert len(distances.argmin(1).unique()) == len(crops)


def test_a_quarter_turn_does_not_stretch_an_oblong_image():
    images = torch.rand(1, 1, 4, 8)
    turned = warp(images, torch.tensor([[[0.0, -1, 0], [1, 0, 0]]]))
    torch.testing.assert_close(turned[..., 2:6], images[..., 2:6].rot90(1, (2, 3)))


def test_turns_and_zooms_fill_their_ranges():
    matrices = draw(2000, rotate=10, zoom=0.2)
    degrees, scales = torch.atan2(matrices[:, 1, 0], matrices[:, 0, 0]).rad2deg(), matrices[..., :2].det() ** -0.5
    assert [degrees.min(), degrees.max(), scales.min(), scales.max()] == pytest.approx([-10, 10, 0.8, 1.2], rel=0.01)


@pytest.mark.parametrize(("place", "top", "left"), [((0.0, 0.0), 0, 0), ((0.999, 0.5), 6, 5), ((0.5, 0.999), 3, 9)])
def test_erasing_fills_one_whole_rectangle_with_the_mean_color(place, top, left):
    images = torch.rand(1, 3, 8, 12)
    expected = images.clone()
    expected[:, :, top : top + 2, left : left + 3] = images.mean((2, 3), keepdim=True)
    assert torch.equal(erase(images, 0.25, torch.tensor([place])), expected)


def test_a_shift_can_uncover_the_images_reflection():
    image = torch.arange(1.0, 6.0).view(1, 1, 1, 5)
    shifted = warp(image, torch.tensor([[[1.0, 0, 2], [0, 1, 0]]]), reflect=True)
    assert shifted.flatten().tolist() == pytest.approx([3, 4, 5, 5, 4])
