"""A classifier's confusions and worst mistakes."""

from collections import Counter

import torch

from capsnets.tasks.drawing import as_picture
from capsnets.tasks.report import ReportInputs, ReportSection
from capsnets.utils.html import picture_url

MAX_MATRIX_CLASSES, MAX_CONFUSIONS, MAX_MISTAKES = 30, 20, 32


def report_section(inputs: ReportInputs) -> ReportSection:
    split, classes = inputs.split, inputs.classes
    logits, targets = map(torch.cat, zip(*inputs.batches, strict=True))
    labels = targets.tolist()
    log_probabilities = logits.log_softmax(1)
    scores, predicted = (column.tolist() for column in log_probabilities.exp().max(1))
    rows = [
        (origin, classes[label], classes[guess], round(score, 4))
        for origin, label, guess, score in zip(split.origins(), labels, predicted, scores, strict=True)
    ]

    by_loss = log_probabilities.gather(1, targets[:, None]).flatten().argsort(stable=True).tolist()
    worst = [index for index in by_loss if predicted[index] != labels[index]][:MAX_MISTAKES]
    batches_of_one = split.images(torch.tensor([index]) for index in worst)
    pictures = [picture_url(as_picture(images[0].movedim(0, 2).numpy()), "png") for images in batches_of_one]
    confusions = Counter(zip(labels, predicted, strict=True))
    commonest = [(label, guess, count) for (label, guess), count in confusions.most_common() if label != guess]
    values = {
        "confusions": confusions if len(classes) <= MAX_MATRIX_CLASSES else None,
        "commonest": commonest[:MAX_CONFUSIONS],
        "mistakes": [(picture, *rows[index]) for picture, index in zip(pictures, worst, strict=True)],
    }
    return ReportSection([("image", "label", "predicted", "score"), *rows], values)
