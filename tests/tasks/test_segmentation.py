import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist
from sklearn.metrics import f1_score, jaccard_score, recall_score

from capsnets.data.augment import draw_warps
from capsnets.settings import AugmentationSettings
from capsnets.tasks import get_task
from capsnets.tasks.segmentation import results
from capsnets.tasks.segmentation.calibration import TEMPERATURES, best_temperature, temperature_losses
from capsnets.tasks.segmentation.distances import hausdorff_distances
from capsnets.tasks.segmentation.loss import dice_losses, pixel_losses
from capsnets.tasks.segmentation.metrics import count_overlap, mask_metrics
from capsnets.tasks.segmentation.tiling import segment_in_tiles


@settings(max_examples=20)
@given(st.integers(0, 2**16), st.integers(2, 5))
def test_metrics_agree_with_scikit_learn(seed, classes):
    generator, pairs = np.random.default_rng(seed), []
    for _ in range(5):
        shape = generator.integers(8, 20, 2)
        actual, noise = generator.integers(classes, size=(2, *shape), dtype=np.uint8)
        predicted = np.where(generator.random(shape) < generator.random(), actual, noise)
        actual[generator.random(shape) < 0.1] = 255
        pairs.append((predicted, actual))
    metrics = mask_metrics(np.stack([count_overlap(*pair, classes) for pair in pairs]), "abcde"[:classes])

    counted = [(actual[actual != 255], predicted[actual != 255]) for predicted, actual in pairs]
    together = [np.concatenate(part) for part in zip(*counted, strict=True)]
    ious, dices = (score(*together, average=None) for score in (jaccard_score, f1_score))
    assert [entry["iou"] for entry in metrics["per_class"].values()] == pytest.approx(ious)
    means = [metrics[name] for name in ("miou", "foreground_miou", "dice")]
    assert means == pytest.approx([ious.mean(), ious[1:].mean(), dices[1:].mean()])
    assert metrics["sensitivity"] == pytest.approx(recall_score(*together, average=None)[1:].mean())
    if classes == 2:
        jaccards = [jaccard_score(*pair) for pair in counted]
        assert metrics["thresholded_jaccard"] == pytest.approx(
            np.mean([jaccard * (jaccard >= 0.65) for jaccard in jaccards])
        )


def distances_of(predicted, actual, classes):
    return hausdorff_distances(predicted, actual, count_overlap(predicted, actual, classes), first_class=1)


@settings(max_examples=25)
@given(st.integers(0, 2**16))
def test_hausdorff_distances_equal_those_between_all_border_pixels(seed):
    generator = np.random.default_rng(seed)
    shape = generator.integers(3, 40, 2)
    predicted, actual = ndimage.gaussian_filter(generator.random((2, 4, *shape)), (0, 0, 3, 3)).argmax(1).astype("u1")
    actual[ndimage.gaussian_filter(generator.normal(size=shape), 2) > 0.15] = 255
    expected = [np.nan]
    for label in range(1, 5):
        regions = ((predicted == label) & (actual != 255), actual == label)
        borders = [np.argwhere(region ^ ndimage.binary_erosion(region)) for region in regions]
        if all(map(len, borders)):
            expected.append(max(np.percentile(cdist(*borders).min(axis), 95) for axis in (0, 1)))
        else:
            expected.append(np.hypot(*shape) if any(map(len, borders)) else np.nan)
    np.testing.assert_allclose(distances_of(predicted, actual, 5), expected, rtol=1e-5)


def test_a_missed_object_counts_as_the_diagonal_and_an_empty_image_not_at_all():
    empty, left, right = np.zeros((3, 9, 6000), np.uint8)
    left[4, 0] = right[7, 5999] = 1
    pairs = [(left, right), (empty, right), (empty, empty)]
    overlaps = np.stack([count_overlap(*pair, 2) for pair in pairs])
    metrics = mask_metrics(overlaps, "ab", distances=np.stack([distances_of(*pair, 2) for pair in pairs]))
    assert metrics["hd95"] == pytest.approx((np.hypot(3, 5999) + np.hypot(9, 6000)) / 2)
    assert (metrics["unmatched"], metrics["per_class"]["a"]["hd95"]) == (1, None)


@pytest.mark.parametrize(("shape", "tolerance"), [((40, 70), 1e-4), ((200, 150), 0.1)])
def test_the_temperature_that_made_the_labels_is_found(shape, tolerance):
    logits = 8 * torch.randn(3, 10, 12)
    resized = F.interpolate(logits[None], shape, mode="bilinear")
    mask = torch.distributions.Categorical(logits=resized[0].movedim(0, 2) / 2).sample()
    mask[:5] = 255
    losses = temperature_losses(logits, mask.byte().numpy())
    expected = [
        F.cross_entropy(resized / value, mask[None], ignore_index=255, reduction="sum") for value in TEMPERATURES
    ]
    np.testing.assert_allclose(losses, expected, rtol=tolerance)
    assert best_temperature(losses) == 2
    assert best_temperature(temperature_losses(logits, np.full(shape, 255, np.uint8))) == 1


def test_an_absent_class_has_no_score():
    mask = np.eye(4, dtype=np.uint8)
    metrics = mask_metrics(count_overlap(mask, mask, 3)[None], "abc")
    assert (metrics["miou"], metrics["per_class"]["c"]["iou"]) == (1, None)


def test_losses_by_hand_and_ignored_pixels_have_no_say():
    logits = torch.tensor([[1.0, 3, 5], [3, 1, 1]]).log().view(1, 2, 1, 3).requires_grad_()
    masks = torch.tensor([[[1, 1, 255]]], dtype=torch.uint8)
    pixels, dice = pixel_losses(logits, masks), dice_losses(logits, masks, torch.ones(2))
    assert pixels.item() == pytest.approx(-np.log([0.75, 0.25]).mean())
    assert dice.item() == pytest.approx(1 - (2 * 1 + 1) / (1 + 2 + 1))
    assert not torch.autograd.grad(pixels + dice, logits)[0][..., 2].any()
    assert pixel_losses(logits, torch.full_like(masks, 255)) == 0


@pytest.mark.parametrize("shape", [(37, 50), (5, 3), (9, 12), (1, 80)])
def test_resizing_in_bands_is_bilinear(shape, monkeypatch):
    monkeypatch.setattr(results, "BAND_VALUES", 700)
    logits = torch.randn(4, 9, 12)
    expected = F.interpolate(logits[None], shape, mode="bilinear")[0]
    assert np.array_equal(results.to_mask(logits, shape), expected.argmax(0))
    np.testing.assert_allclose(results.to_probabilities(logits, shape, 2), (expected / 2).softmax(0), atol=1e-5)


@settings(max_examples=30)
@given(*[st.integers(1, 70)] * 2, *[st.integers(8, 30)] * 2)
def test_tiles_cover_every_pixel_in_its_place(height, width, tile_height, tile_width):
    image = np.random.default_rng(0).integers(3, size=(height, width, 1))

    def score(tiles):
        return F.one_hot(torch.from_numpy(np.stack(tiles))[..., 0], 3).movedim(3, 1).float()

    maps = np.zeros((3, height, width), np.float32)
    assert np.array_equal(segment_in_tiles(image, (tile_height, tile_width), score, 3, maps, 0.5), image[..., 0])
    np.testing.assert_allclose(maps, (2 * score([image])[0]).softmax(0), atol=1e-5)


def test_masks_move_with_their_images():
    masks = torch.zeros(16, 30, 40, dtype=torch.uint8)
    masks[:, 4:15, 6:19] = 1
    matrices = draw_warps(
        AugmentationSettings(shift=5, rotate=40, zoom=0.3, flip=True), 16, torch.Generator().manual_seed(0)
    )
    images, moved = get_task("segmentation").augment(100 + 100 * masks[:, None], masks, matrices, False)
    assert moved.unique().tolist() == [0, 1, 255]
    assert (moved[images[:, 0] > 190] == 1).all()
    assert (moved[images[:, 0] < 10] == 255).all()
    assert (moved[(images[:, 0] - 100).abs() < 1] == 0).float().mean() > 0.99
