"""What a class capsule's pose holds: the image drawn from it, and from it changed (MixCaps' Figures 4, 6 and 7)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from capsnets.data.splits import Split
from capsnets.deploy.predictor import Predictor
from capsnets.explaining.sheets import sheet, to_picture
from capsnets.models import Classifier, Network
from capsnets.nn import LinearDecoder
from capsnets.ops.pooling import adaptive_mean
from capsnets.utils.modules import device_of

MAX_COMPONENTS, CHANGES = 32, torch.linspace(-2, 2, 11)
_FITTED_IMAGES, _STEPS, _BATCH_SIZE, _RATE, _HIDDEN = 8000, 800, 64, 4e-3, (256, 512)


class PosePictures(NamedTuple):
    reconstructions: list[Image.Image]
    grids: list[Image.Image]
    """For each image: a row for each component, and a column for each of `CHANGES`."""
    components: int
    changes: list[float]
    is_fitted: bool
    """Whether the decoder was fitted afterwards, on the frozen capsules."""


def has_poses(model: Network) -> bool:
    """Whether it has class capsules, and those have more than an activation."""
    if not isinstance(model, Classifier):
        return False
    try:
        return model.class_capsules(model.blank_images(1)).poses.shape[2] > 0
    except TypeError:  # it is a CNN
        return False


def needs_decoder(predictor: Predictor) -> bool:
    """Whether one must be fitted to draw the class capsules, which takes the training images."""
    return getattr(predictor.model.decoder, "capsules", None) != len(predictor.classes)


def draw(predictor: Predictor, batch: Tensor, training_split: Callable[[], Split]) -> PosePictures:
    """Each component is changed in turn, by `CHANGES` times the root mean square of the pose."""
    model: Any = predictor.model
    is_fitted = needs_decoder(predictor)
    decoder = _fit_decoder(predictor, training_split()) if is_fitted else model.decoder
    reconstructions, grids = [], []
    with torch.no_grad():
        for poses, label in zip(model.class_capsules(batch).poses, model(batch).argmax(1), strict=True):
            reconstructions.append(to_picture(decoder(poses[None], label[None])[0]))
            steps = CHANGES.to(poses) * poses[label].square().mean().sqrt()
            rows = []
            for component in range(min(poses.shape[1], MAX_COMPONENTS)):
                changed = poses.repeat(len(steps), 1, 1)
                changed[:, label, component] += steps
                rows.append(list(map(to_picture, decoder(changed, label.expand(len(steps))))))
            grids.append(sheet(rows))
    return PosePictures(reconstructions, grids, len(rows), CHANGES.tolist(), is_fitted)


class _StandardizedDecoder(nn.Module):
    """A decoder on poses that are centred and scaled, since models' poses differ much in size."""

    def __init__(self, decoder: LinearDecoder, poses: Tensor) -> None:
        super().__init__()
        self.decoder = decoder
        self.mean = poses.mean(0)
        self.std = poses.var(0).mean().sqrt().clamp(min=1e-6)

    def forward(self, poses: Tensor, labels: Tensor) -> Tensor:
        # One more component, which is 1, tells the class whatever the pose.
        return self.decoder(F.pad((poses - self.mean) / self.std, (0, 1), value=1.0), labels)


def _fit_decoder(predictor: Predictor, split: Split) -> nn.Module:
    model: Any = predictor.model
    split, device = split.at_most(_FITTED_IMAGES), device_of(model)
    batches = torch.arange(len(split)).split(predictor.batch_size)
    kept = []
    images = []
    drawn_labels = []
    size = LinearDecoder.drawn_size_for(predictor.preprocessing.size)
    with torch.no_grad():
        for pixels, labels in zip(split.images(batches), split.targets(batches), strict=True):
            inputs = predictor.preprocessing.normalize(pixels.to(device))
            poses = model.class_capsules(inputs).poses
            drawn_labels.append(labels if labels.ndim == 1 else model(inputs).argmax(1))  # of tags, the likeliest
            kept.append(poses[torch.arange(len(poses)), drawn_labels[-1]])
            images.append(adaptive_mean(pixels.to(device) / 255, size))
    poses = torch.cat(kept)
    targets = torch.cat(images)
    labels = torch.cat(drawn_labels).to(device)

    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        linear = LinearDecoder(len(predictor.classes), poses.shape[1] + 1, targets.shape[1], size, _HIDDEN)
        decoder = _StandardizedDecoder(linear, poses).to(device)
        optimizer = torch.optim.Adam(decoder.parameters(), fused=True)
        steps = min(_STEPS, 50 * math.ceil(len(poses) / _BATCH_SIZE))
        for step in range(steps):
            indices = torch.randint(len(poses), (_BATCH_SIZE,))
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
            # The decoder keeps only the label's capsule, so the same pose can stand for all.
            drawn = decoder(poses[indices, None].expand(-1, len(predictor.classes), -1), labels[indices])
            F.mse_loss(drawn, targets[indices]).backward()
            optimizer.step()
            optimizer.zero_grad()
    return decoder.eval()
