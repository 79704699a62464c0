import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import precision_recall_fscore_support
from torchvision import ops

import capsnets
from capsnets.data.augment import draw_color_jitter, draw_warps, jitter_colors
from capsnets.data.readers.detection.boxes import ImageBoxes
from capsnets.settings import AugmentationSettings
from capsnets.tasks import ImageInfo, PostprocessOptions, get_task
from capsnets.tasks.detection import anchors
from capsnets.tasks.detection.loss import detection_loss
from capsnets.tasks.detection.matching import BatchMatches, MatchedBoxes, ScoredBoxes, match_boxes
from capsnets.tasks.detection.metrics import RankedBoxes, box_metrics
from capsnets.tasks.detection.results import non_max_suppression
from capsnets.tasks.detection.threshold import best_threshold
from tests.forms import SMALL


def random_corners(generator, count, side=60):
    starts = generator.uniform(0, 0.6 * side, (count, 2))
    return np.hstack([starts, starts + generator.uniform(2, 0.4 * side, (count, 2))])


def as_coco(rows, images):
    entries = [
        {"id": n, "image_id": image, "category_id": label, "bbox": [*box[:2], *box[2:] - box[:2]], "area": 1} | more
        for n, (image, label, box, more) in enumerate(rows, 1)
    ]
    coco = COCO()
    coco.dataset = {"images": [{"id": n} for n in range(images)], "categories": [{"id": n} for n in range(4)]}
    coco.dataset["annotations"] = entries
    coco.createIndex()
    return coco


@settings(max_examples=25)
@given(st.integers(0, 2**16))
def test_average_precision_equals_pycocotools(seed):
    generator, judged, actual, guessed = np.random.default_rng(seed), [], [], []
    for image, count in enumerate([8, *generator.integers(0, 8, 5)]):
        corners, labels = random_corners(generator, count), generator.integers(3, size=count)
        truth = ImageBoxes((60, 60), corners, labels, *generator.random((2, count)) < 0.15)
        near = np.tile(corners, (2, 1)) + generator.uniform(-0.9, 0.9, (2 * count, 4))
        order, scores = generator.permutation(2 * count + 3), -np.sort(-generator.random(2 * count + 3).round(1))
        found = ScoredBoxes(
            np.vstack([near, random_corners(generator, 3)])[order], scores, np.r_[labels, labels, 0, 1, 3][order]
        )
        judged.append(match_boxes(found, truth))
        # An area outside every range is how pycocotools is told to ignore a box that is no crowd.
        flags = [{"iscrowd": crowd, "area": -1 if hard else 1} for hard, crowd in zip(*truth[3:], strict=True)]
        actual += zip(itertools.repeat(image), labels, corners, flags)
        guessed += zip(itertools.repeat(image), found.labels, found.corners, ({"score": score} for score in scores))
    oracle = COCOeval(as_coco(actual, 6), as_coco(guessed, 6), "bbox")
    for stage in (oracle.evaluate, oracle.accumulate, oracle.summarize):
        stage()
    metrics = box_metrics(judged, "abcd")
    assert [metrics["map"], metrics["map50"]] == pytest.approx(oracle.stats[:2], abs=1e-9)
    part = box_metrics([judged[index] for index in (0, 2, 5)], "abcd")
    computed = RankedBoxes(judged, 4).statistic().compute(np.array([0, 2, 5]))
    assert computed == {key: part[key] for key in computed}


def test_precision_and_recall_by_hand():
    corners = np.array([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9], [60, 0, 69, 9.0]])
    truth = ImageBoxes((9, 70), corners, np.zeros(4, int), np.arange(4) == 3, np.zeros(4, bool))
    found = ScoredBoxes(corners[[0, 0, 3, 1]], np.array([0.9, 0.8, 0.7, 0.05]), np.zeros(4, int))
    metrics = box_metrics([match_boxes(found, truth)], "a")
    assert (metrics["precision"], metrics["recall"], metrics["per_class"]["a"]["count"]) == (1 / 2, 1 / 3, 3)


def random_matches(generator, images=6):
    """With tied scores, ignored detections, and a class that has no boxes."""
    matches = []
    for count in generator.integers(0, 9, images):
        labels, outcomes = generator.integers(4, size=count), generator.choice([-1, 0, 1, 1], count)
        outcomes[labels == 3] = -1
        scores = (0.1 + 0.6 * generator.random(count) + 0.2 * (outcomes > 0)).round(1).astype(np.float32)
        actual = np.r_[labels[outcomes > 0], generator.integers(3, size=1)]
        matches.append(MatchedBoxes(scores, labels, np.tile(outcomes[:, None], 10), actual))
    return matches


def scikit_learns_scores(images, threshold):
    """Each box is a sample, and -1 stands for no box."""
    scores, labels, outcomes, actual = map(np.concatenate, zip(*images, strict=True))
    right, wrong = (labels[(scores > threshold) & (outcomes[:, 0] == outcome)] for outcome in (1, -1))
    missed = np.arange(4).repeat(np.bincount(actual, minlength=4) - np.bincount(right, minlength=4))
    pair = np.r_[right, -np.ones_like(wrong), missed], np.r_[right, wrong, -np.ones_like(missed)]
    return precision_recall_fscore_support(*pair, labels=np.unique(actual), average="macro", zero_division=0)[:3]


@settings(max_examples=15)
@given(st.integers(0, 2**16))
def test_the_threshold_has_the_best_f1(seed):
    images = random_matches(np.random.default_rng(seed))
    threshold = best_threshold(images)
    metrics = box_metrics(images, "abcd", threshold)
    found = [metrics[key] for key in ("precision_at_threshold", "recall_at_threshold", "f1")]
    assert found == pytest.approx(scikit_learns_scores(images, threshold))
    assert metrics["f1"] == pytest.approx(max(scikit_learns_scores(images, cut)[2] for cut in np.arange(0.05, 1, 0.1)))


def test_no_threshold_is_stored_if_nothing_is_found():
    for count in (0, 2):
        image = MatchedBoxes(np.full(count, 0.5), np.zeros(count, int), -np.ones((count, 10)), np.zeros(1, int))
        assert get_task("detection").calibrate([BatchMatches([image], 0.0)], ("a",), None) == {}


@pytest.mark.parametrize(
    ("calibration", "min_score", "count"), [({}, None, 2), ({"threshold": 0.5}, None, 1), ({"threshold": 0.5}, 0, 3)]
)
def test_predictions_take_the_stored_threshold_unless_one_is_given(calibration, min_score, count):
    logits = torch.tensor([[5.0 + 20 * index, 5, 8, 8, 0, 0] for index in range(3)])
    logits[:, 4] = torch.tensor([0.2, 0.3, 0.6]).logit()
    task, options = get_task("detection"), PostprocessOptions(("a",), (64, 64), min_score)
    (result,) = task.replace(calibration=calibration).postprocess(logits[None], [ImageInfo(None, (64, 64))], options)
    assert len(result.boxes) == count


def test_pooled_folds_keep_their_own_thresholds():
    task, scores = get_task("detection"), np.array([0.6, 0.3], np.float32)
    image = MatchedBoxes(scores, np.zeros(2, int), np.ones((2, 10)), np.zeros(2, int))
    ensembling = task.ensembling([{"threshold": 0.5}, {"threshold": 0.2}])
    batches, calibration = ensembling.pool([[BatchMatches([image], 0.0)]] * 2)
    metrics = task.replace(calibration=calibration).compute_metrics(batches, ("a",))
    assert (metrics["recall_at_threshold"], metrics["threshold"], calibration) == (0.75, None, {"threshold": 0.35})


def literal_loss(candidates, targets, all_anchors, size):
    total, start, classes = 0, 0, candidates.shape[2] - 5
    for stride, own_anchors, weight in zip((8, 16, 32), all_anchors, (4, 1, 0.4), strict=True):
        rows, columns = (math.ceil(side / stride) for side in size)
        level = candidates[:, start : (start := start + 3 * rows * columns)].unflatten(1, (rows, columns, 3))
        objectness, losses = torch.zeros(level.shape[:4]), []
        for image, index, anchor in itertools.product(*map(range, (*targets.shape[:2], 3))):
            box, label = targets[image, index, :4], int(targets[image, index, 4])
            ratios, (x, y) = (box[2:] - box[:2]) / own_anchors[anchor], ((box[:2] + box[2:]) / 2 / stride).tolist()
            if label < 0 or torch.maximum(ratios, 1 / ratios).max() >= 4:
                continue
            for column, row in ((x, y), (x + (-1 if x % 1 < 0.5 else 1), y), (x, y + (-1 if y % 1 < 0.5 else 1))):
                if 0 <= column < columns and 0 <= row < rows:
                    candidate = level[index := (image, int(row), int(column), anchor)]
                    miss = ops.complete_box_iou_loss(ops.box_convert(candidate[:4], "cxcywh", "xyxy"), box)
                    objectness[index] = max(objectness[index], 1 - miss.item())
                    wrong = F.binary_cross_entropy_with_logits(candidate[5:], torch.eye(classes)[label])
                    losses.append(0.05 * miss + 0.5 * classes / 80 * wrong * (classes > 1))
        total += weight * F.binary_cross_entropy_with_logits(level[..., 4], objectness)
        total += sum(losses) / max(len(losses), 1)
    return total


@pytest.mark.parametrize(("classes", "count"), [(3, 5), (1, 3), (2, 0)])
@pytest.mark.parametrize("on_cpu", [True, False])
def test_the_loss_equals_a_loop_over_boxes(classes, count, on_cpu, monkeypatch):
    model, generator = capsnets.create_model("yolo", classes, **SMALL["yolo"]), np.random.default_rng(0)
    candidates, targets = model(torch.randn(2, 3, 100, 117)).detach().requires_grad_(), -torch.ones(2, 6, 5)
    for image_targets in targets:
        image_targets[:count] = torch.tensor(
            np.c_[random_corners(generator, count, 100), generator.integers(classes, size=count)]
        )
    monkeypatch.setattr(torch.Tensor, "is_cpu", on_cpu, raising=False)
    losses = [loss(candidates, targets, model.anchors, (100, 117)) for loss in (detection_loss, literal_loss)]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, candidates)[0] for loss in losses))


def test_a_candidate_is_decoded_from_its_own_cell_and_anchor():
    model = capsnets.create_model("yolo", 2, **SMALL["yolo"])
    for head in model.heads:
        torch.nn.init.zeros_(head[0].weight)
        torch.nn.init.constant_(head[0].bias, math.log(3))
    candidates = model(torch.randn(2, 3, 33, 64))
    assert candidates.shape == (2, 3 * (5 * 8 + 3 * 4 + 2 * 2), 7)
    row, column, anchor = 2, 1, 1
    decoded = candidates[0, 3 * (5 * 8 + row * 4 + column) + anchor, :4]
    assert decoded.tolist() == pytest.approx([(1 + column) * 16, (1 + row) * 16, 2.25 * 62, 2.25 * 45])


def test_suppression_equals_torchvisions_in_the_images_own_pixels():
    boxes, scores = torch.tensor(random_corners(np.random.default_rng(0), 150)).float(), torch.rand(150, 2)
    indices, labels = (scores > 0.3).nonzero().T
    kept = ops.batched_nms(boxes[indices], scores[indices, labels], labels, 0.6)
    found = non_max_suppression(boxes, scores, (120, 120), (60, 90), 0.3)
    assert len(kept) < len(indices)
    assert found.labels.tolist() == labels[kept].tolist()
    np.testing.assert_allclose(found.corners, 2 * boxes[indices[kept]])
    assert not len(non_max_suppression(boxes, scores, (120, 120), (60, 90), 1).scores)


@pytest.mark.parametrize("in_mosaic", [False, True])
def test_boxes_move_with_their_images(in_mosaic):
    images, boxes = torch.zeros(12, 12, 40, 60), torch.zeros(12, 1, 5)
    for index in range(12):  # each image's object lies in a channel of its own
        images[index, index, 5 + index : 22 + index, 3 * index : 3 * index + 20] = 255
        boxes[index] = torch.tensor([3 * index, 5 + index, 3 * index + 20, 22 + index, index])
    changes = AugmentationSettings(shift=6, zoom=0.4, flip=True, mosaic=in_mosaic)
    matrices = draw_warps(changes, 12, torch.Generator().manual_seed(0), (40, 60))
    images, moved = get_task("detection").augment(images, boxes, matrices, changes)
    kept = (moved[..., 4] >= 0).nonzero()
    assert len(kept) >= 10
    assert bool(kept[:, 1].any()) == in_mosaic
    for image, index in kept:
        expected = ops.masks_to_boxes(images[image, None, int(moved[image, index, 4])] > 128)[0]
        torch.testing.assert_close(moved[image, index, :4], expected + torch.tensor([0, 0, 1, 1]), atol=1.2, rtol=0)


def test_colours_change_but_grey_stays_grey():
    images = torch.tensor([[90, 150], [90, 60], [90, 40]], dtype=torch.uint8).expand(50, 3, 2).unsqueeze(2)
    changed = jitter_colors(images, draw_color_jitter(1, 50, torch.Generator().manual_seed(0)))[:, :, 0]
    assert changed[..., 0].std(1).max() < 1e-3
    assert 0.6 * 90 <= changed[..., 0].min() < 0.7 * 90 < 1.3 * 90 < changed[..., 0].max() <= 1.4 * 90
    assert (changed[:, 0, 1] / changed[:, 1, 1]).std() > 0.3


def test_anchors_find_clusters_of_sizes():
    centres = torch.tensor([[2.0, 3], [40, 4], [90, 100]])
    fitted = anchors.fit_anchors(centres.repeat(50, 1) * (0.05 * torch.randn(150, 2)).exp(), 3)
    torch.testing.assert_close(fitted, centres, rtol=0.03, atol=0)
