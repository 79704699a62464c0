"""Which images MixCaps' matrix capsules, its vector capsules and the two together get right (its Figure 5)."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from PIL import Image

from capsnets.data.splits import Split
from capsnets.deploy.predictor import Predictor
from capsnets.explaining.sheets import to_picture
from capsnets.models.classification.mixcaps import Paths
from capsnets.utils.modules import device_of

_EXAMPLES = 6


class Complement(NamedTuple):
    counts: list[tuple[tuple[bool, ...], int]]
    """Of each outcome: whether the matrix, the vector and the joined capsules are right."""
    examples: list[tuple[Image.Image, str, str, str]]
    """Images that only one path gets right and the joined capsules do too, with the three answers."""


def has_two_paths(model: Any) -> bool:
    return isinstance(getattr(model, "head", None), Paths) and len(model.head) == 2


@torch.no_grad()
def count(predictor: Predictor, split: Split) -> Complement:
    """The read-out is linear, so a path's own answer is what it gives with the other's half of the pose at zero."""
    model: Any = predictor.model
    batches = torch.arange(len(split)).split(predictor.batch_size)
    device = device_of(model)
    counts = Counter[tuple[bool, ...]]()
    examples = []
    for images, labels in zip(split.images(batches), split.targets(batches), strict=True):
        poses = model.class_capsules(predictor.preprocessing.normalize(images.to(device))).poses
        is_matrix = torch.arange(poses.shape[2], device=device) < poses.shape[2] // 2
        answers = torch.stack(
            [model.readout(kept).argmax(1) for kept in (poses * is_matrix, poses * ~is_matrix, poses)], 1
        )
        for image, label, three_answers in zip(images, labels.tolist(), answers.tolist(), strict=True):
            matrix, vector, joined = outcome = tuple(answer == label for answer in three_answers)
            counts[outcome] += 1
            if joined and matrix != vector and counts[outcome] <= _EXAMPLES // 2:
                first, second, third = (predictor.classes[answer] for answer in three_answers)
                examples.append((to_picture(image / 255), first, second, third))
    return Complement(sorted(counts.items(), reverse=True), examples)
