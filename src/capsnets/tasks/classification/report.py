"""A classifier's confusions and worst mistakes."""

from collections import Counter

import torch

from capsnets.tasks.drawing import as_picture
from capsnets.tasks.report import Part, Tested
from capsnets.utils.html import picture_url

MAX_MATRIX_CLASSES, MAX_CONFUSIONS, MAX_MISTAKES = 30, 20, 32


def describe(tested: Tested) -> Part:
    (predictor, test, findings), origins = tested, tested.split.origins()
    logits, targets = map(torch.cat, zip(*findings, strict=True))
    classes, labels, log_probabilities = predictor.classes, targets.tolist(), logits.log_softmax(1)
    scores, predicted = (column.tolist() for column in log_probabilities.exp().max(1))
    rows = [(origins[n], classes[labels[n]], classes[predicted[n]], round(scores[n], 4)) for n in range(len(test))]

    by_loss = log_probabilities.gather(1, targets[:, None]).flatten().argsort(stable=True).tolist()
    worst = [place for place in by_loss if predicted[place] != labels[place]][:MAX_MISTAKES]
    seen = test.images(torch.tensor([place]) for place in worst)
    pictures = [picture_url(as_picture(images[0].movedim(0, 2).numpy()), "png") for images in seen]
    confusions = Counter(zip(labels, predicted, strict=True))
    values = {
        "confusions": confusions if len(classes) <= MAX_MATRIX_CLASSES else None,
        "commonest": [(*pair, count) for pair, count in confusions.most_common() if pair[0] != pair[1]][
            :MAX_CONFUSIONS
        ],
        "mistakes": [(picture, *rows[place]) for picture, place in zip(pictures, worst, strict=True)],
    }
    return Part([("image", "label", "predicted", "score"), *rows], values)
