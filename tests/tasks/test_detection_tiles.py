"""Tiles and the suppression threshold, with a stand-in for a detector that sees exactly what a tile shows."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import ops

from capsnets.tasks import ImageInfo, PostprocessOptions, get_task

TILE = 40
OPTIONS = PostprocessOptions(("even", "odd"), (TILE, TILE))


def candidates_of(corners, logits, labels):
    classes = 40 * torch.eye(2)[labels] - 20
    return torch.cat([ops.box_convert(corners, "xyxy", "cxcywh"), logits[:, None], classes], dim=1)


def see_objects(tiles):
    """Each value above 0 is an object, whose class is its parity. A cut object may score higher than a whole one."""
    results = []
    for tile in tiles:
        values = torch.from_numpy(np.unique(tile[tile > 0])).long()
        corners = ops.masks_to_boxes(torch.from_numpy(tile[..., 0]) == values[:, None, None])
        corners += torch.tensor([0, 0, 1, 1])
        scale = TILE / max(tile.shape[:2])
        results.append(candidates_of(scale * corners, 1 + torch.rand(len(values)), values % 2))
    return results


def find(image):
    result = get_task("detection").predict_in_tiles(image[..., None], None, TILE, see_objects, 3, OPTIONS)
    return sorted((label, *np.round(box).tolist()) for label, _, box in result.boxes)


@settings(max_examples=60)
@given(st.integers(0, 2**16), st.integers(TILE, 150), st.integers(TILE, 150), st.sampled_from([6, 25, 110]))
def test_each_object_is_found_once_and_whole(seed, height, width, max_side):
    """They may touch, and may be smaller than the tiles' overlap or larger than a tile."""
    generator, image, expected = np.random.default_rng(seed), np.zeros((height, width), np.uint8), []
    for value in range(1, 60):
        left, top = generator.integers([width - 1, height - 1])
        right, bottom = np.minimum(generator.integers(2, max_side, 2) + np.array([left, top]), [width, height])
        if not image[top:bottom, left:right].any():
            image[top:bottom, left:right] = value
            expected.append((OPTIONS.classes[value % 2], left, top, right, bottom))
    assert find(image) == sorted(expected)


@pytest.mark.parametrize("radius", [4, 13, 33])
def test_a_disc_is_found_once_wherever_it_lies(radius):
    rows, columns = np.mgrid[:100, :100]
    for center in range(34, 66, 3):
        image = (np.hypot(rows - 45, columns - center) <= radius).astype(np.uint8)
        assert find(image) == [("odd", center - radius, 45 - radius, center + radius + 1, 45 + radius + 1)]


def test_an_empty_scene_has_no_boxes():
    assert find(np.zeros((90, 70), np.uint8)) == []


@pytest.mark.parametrize("nms_iou", [0, 0.2, 0.9, 1])
def test_the_threshold_is_torchvisions(nms_iou):
    starts = 20 * torch.rand(50, 2)
    corners, logits, labels = torch.cat([starts, starts + 15], dim=1), torch.rand(50), torch.randint(2, (50,))
    options = OPTIONS._replace(nms_iou=nms_iou)
    (result,) = get_task("detection").postprocess(
        candidates_of(corners, logits, labels)[None], [ImageInfo(None, (TILE, TILE))], options
    )
    expected = corners[ops.batched_nms(corners, logits, labels, nms_iou)]
    np.testing.assert_allclose([found.box for found in result.boxes], expected, atol=1e-4)
