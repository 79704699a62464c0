"""Any network of timm's as the front of a model."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.models.base.network import Problem
from capsnets.ops.convolution import is_unsafe
from capsnets.utils.modules import weights_that_reach
from capsnets.utils.text import did_you_mean

_SIDE_MULTIPLE = 32  # nearly every network's stride divides it
_HUB_FILE, _HUB_SECONDS = "model.safetensors", 5


class TimmBackbone(nn.Module):
    """Maps images `[batch, in_channels, H, W]` to feature maps `[batch, channels, H', W']`, the finest first.

    It starts with random weights; `load_pretrained` brings timm's.

    Args:
        name: such as "resnet18", or "resnet18.a1_in1k" for one set of its weights.
        output_stride: that of the last map, which dilation then keeps from shrinking further.
    """

    def __init__(self, problem: Problem, name: str, output_stride: int | None = None) -> None:
        super().__init__()
        import timm  # slow to import

        if not isinstance(name, str) or not timm.is_model(name):
            raise ValueError(f"timm has no backbone {name!r}.{did_you_mean(str(name), timm.list_models())}")
        self.name = name
        self._stays_in_eval = False
        self._arguments: dict[str, Any] = {"features_only": True, "in_chans": problem.in_channels}
        self._size: list[int] | None = None
        if timm.get_pretrained_cfg_value(name.partition(".")[0], "fixed_input_size"):  # as in a vision transformer
            self._size = self._arguments["img_size"] = [
                _SIDE_MULTIPLE * math.ceil(side / _SIDE_MULTIPLE) for side in problem.image_size
            ]
        if output_stride:
            self._arguments["output_stride"] = output_stride
        try:
            self.network: Any = timm.create_model(name, **self._arguments)
            self._inspect(problem)
        except (TypeError, RuntimeError, AssertionError) as error:
            height, width = problem.image_size
            raise ValueError(
                f"{name} cannot be the backbone of {problem.model_name} at {height}x{width}: {error!r:.200}"
            ) from error

    def _inspect(self, problem: Problem) -> None:
        network = self.network
        self.channels: list[int] = network.feature_info.channels()
        self.strides: list[int] = network.feature_info.reduction()
        self._gives_channels_last = getattr(network, "output_fmt", None) == "NHWC"
        convolutions = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
        any_unsafe = any(is_unsafe(conv.weight, conv.stride) for conv in convolutions)
        self._layout = torch.contiguous_format if any_unsafe else torch.channels_last
        network.to(memory_format=self._layout)
        # A trial shows whether the size suits, and which weights play no part. DDP would wait for their gradients.
        with torch.inference_mode(False), torch.enable_grad():
            last = self.eval()(torch.zeros(1, problem.in_channels, *self._size or (2 * _SIDE_MULTIPLE,) * 2))[-1]
        weights = weights_that_reach(last)
        for weight in self.train().parameters():
            weight.requires_grad_(weight in weights)

    def forward(self, images: Tensor) -> list[Tensor]:
        # Without enough pixels an unpadded network would have no cell left.
        size = self._size or [max(side, self.strides[-1]) for side in images.shape[2:]]
        if list(images.shape[2:]) != size:
            images = F.interpolate(images, size, mode="bilinear")
        maps = self.network(images.contiguous(memory_format=self._layout))
        return [features.movedim(3, 1) if self._gives_channels_last else features for features in maps]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.train(mode and not self._stays_in_eval)
        return self

    @contextmanager
    def frozen(self, weights: bool) -> Iterator[None]:
        """Within the block its batch norms keep their statistics and, with `weights`, nothing in it learns."""
        learning = [weight for weight in self.parameters() if weights and weight.requires_grad]
        self._stays_in_eval = True
        self.train(self.training)
        for weight in learning:
            weight.requires_grad_(False)
        try:
            yield
        finally:
            self._stays_in_eval = False
            self.train(self.training)
            for weight in learning:
                weight.requires_grad_(True)

    def load_pretrained(self, file: str | None = None) -> None:
        """From the Hugging Face Hub, or from a `file` of the whole classifier's weights."""
        import timm

        overlay = {"file": str(Path(file).expanduser())} if file else None
        logger = logging.getLogger("timm.models._builder")
        logger.addFilter(keep := lambda record: "Unexpected keys" not in record.getMessage())  # the classifier's
        try:
            with torch.random.fork_rng(devices=[]):
                trained = timm.create_model(self.name, True, pretrained_cfg_overlay=overlay, **self._arguments)
        except Exception as error:  # the hub's client and the file's reader have errors of their own
            raise OSError(
                f"Could not load the pretrained weights of {self.name} from {file or 'the Hugging Face Hub'} "
                f"({error!r:.200}). Give their file as --pretrained, or do without with --pretrained false."
            ) from error
        finally:
            logger.removeFilter(keep)
        self.network.load_state_dict(trained.state_dict())

    @property
    def mean_and_std(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The mean and the deviation of R, G and B that the pretrained weights expect, from 0 to 1."""
        return tuple(self.network.pretrained_cfg["mean"]), tuple(self.network.pretrained_cfg["std"])


def download_pretrained(name: str) -> None:
    """Bring a backbone's weights into the Hugging Face cache, or raise `OSError` within seconds if the Hub is away."""
    import huggingface_hub as hub
    import timm

    repository = str(timm.get_pretrained_cfg_value(name, "hf_hub_id"))
    if isinstance(hub.try_to_load_from_cache(repository, _HUB_FILE), str):
        return
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, _HUB_FILE), timeout=_HUB_SECONDS)  # it does not retry
        hub.hf_hub_download(repository, _HUB_FILE)
    except Exception as error:  # the hub's client has errors of its own
        raise OSError(f"{type(error).__name__} from the Hugging Face Hub") from error


def timm_backbones(model: nn.Module) -> Iterator[TimmBackbone]:
    return (layer for layer in model.modules() if isinstance(layer, TimmBackbone))
