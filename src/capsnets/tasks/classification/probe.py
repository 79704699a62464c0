"""A linear probe: logistic regression on cached features, with its penalty chosen on held-out images."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.data.readers.multilabel.tags import rarest_tags

# What the summed loss counts for against half the squared weights, as scikit-learn's C does.
INVERSE_PENALTIES = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0)
MIN_VALIDATION_IMAGES = 200
_FOLDS, _MAX_ITERATIONS = 5, 100


class Samples(NamedTuple):
    features: Tensor
    """`[count, channels]`, standardized."""
    labels: Tensor
    """Class indices `[count]`, or the tags as bool `[count, tags]`."""

    def select(self, mask: Tensor) -> "Samples":
        return Samples(self.features[mask], self.labels[mask])


class Probe(NamedTuple):
    weight: Tensor
    """`[classes, channels]`."""
    bias: Tensor
    """`[classes]`."""
    inverse_penalty: float

    def loss(self, samples: Samples, class_weights: Tensor) -> Tensor:
        """The sum of the weighted cross-entropies: of a softmax for classes, and of a sigmoid for each tag."""
        logits = F.linear(samples.features, self.weight, self.bias)
        if samples.labels.ndim == 2:
            return F.binary_cross_entropy_with_logits(logits, samples.labels.float(), class_weights, reduction="sum")
        return F.cross_entropy(logits, samples.labels, class_weights, reduction="sum")


def fit_probe(train: Samples, validation: Samples | None, class_weights: Tensor) -> Probe:
    """The probe of the least loss on `validation` or, without that, in cross-validation within `train`.

    Args:
        class_weights: `[classes]`, what each class's images count for.
    """
    if validation is not None:
        return min(_fit_each(train, class_weights), key=lambda probe: float(probe.loss(validation, class_weights)))
    labels = train.labels
    folds = _draw_folds(labels if labels.ndim == 1 else torch.from_numpy(rarest_tags(labels.numpy())))
    losses = torch.zeros(len(INVERSE_PENALTIES))
    for fold in folds.unique():
        is_held_out = folds == fold
        if not is_held_out.all():
            probes = _fit_each(train.select(~is_held_out), class_weights)
            losses += torch.tensor([float(probe.loss(train.select(is_held_out), class_weights)) for probe in probes])
    chosen = INVERSE_PENALTIES[int(losses.argmin())]
    return next(probe for probe in _fit_each(train, class_weights) if probe.inverse_penalty == chosen)


def _draw_folds(labels: Tensor) -> Tensor:
    """Each class is cut into runs of neighbours, since neighbouring files often show the same subject."""
    folds = torch.empty_like(labels)
    for label, count in zip(*labels.unique(return_counts=True), strict=True):
        folds[labels == label] = torch.arange(int(count), device=labels.device) * _FOLDS // count
    return folds


def _fit_each(train: Samples, class_weights: Tensor) -> Iterator[Probe]:
    """A probe for each penalty, each of which starts from the one before."""
    classes, channels = len(class_weights), train.features.shape[1]
    probe = Probe(train.features.new_zeros(classes, channels), train.features.new_zeros(classes), 0.0)
    for inverse_penalty in INVERSE_PENALTIES:
        probe = _fit(probe._replace(inverse_penalty=inverse_penalty), train, class_weights)
        yield probe


def _fit(start: Probe, train: Samples, class_weights: Tensor) -> Probe:
    weight, bias = start.weight.clone().requires_grad_(), start.bias.clone().requires_grad_()
    probe = Probe(weight, bias, start.inverse_penalty)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_MAX_ITERATIONS, tolerance_grad=1e-4, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        penalty = weight.square().sum() / (2 * probe.inverse_penalty)
        loss = (probe.loss(train, class_weights) + penalty) / len(train.labels)
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    return Probe(weight.detach(), bias.detach(), probe.inverse_penalty)
