"""The released networks, from a checkout of github.com/Christinepan881/PT-CapsNet."""

import importlib
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

from torch import Tensor, nn

# Their name for each network, and its CIFAR-10 settings.
NETWORKS = {
    "pt_resnet110": ("caps2211_resnet", {"depth": 110, "initial_channels": 8, "block_type": "basic"}),
    "pt_wrn28": ("caps2211_wrn", {"depth": 28, "widening_factor": 10, "drop_rate": 0.0}),
    "pt_densenet100": (
        "caps2211_densenet",
        {"depth": 100, "block_type": "bottleneck", "growth_rate": 6, "drop_rate": 0.0, "compression_rate": 0.5},
    ),
}
# As released, these gated pools have the ResNet's width, and fail. The paper's counts are those of a mean pool.
_BROKEN_POOLS = {"pt_wrn28": "SAR", "pt_densenet100": "shrink"}


def load_network(checkout: Path, model: str) -> nn.Module:
    # A bare package skips their __init__, which needs the whole of their training stack.
    package = sys.modules["pt_capsnet_models"] = ModuleType("pt_capsnet_models")
    package.__path__ = [str(checkout / "classification" / "pytorch_image_classification" / "models")]
    name, settings = NETWORKS[model]
    config = SimpleNamespace(
        model=SimpleNamespace(init_mode="kaiming_fan_out", **{name: SimpleNamespace(**settings)}),
        dataset=SimpleNamespace(n_channels=3, n_classes=10, image_size=32),
    )
    network = importlib.import_module(f"pt_capsnet_models.cifar.{name}").Network(config)
    if model in _BROKEN_POOLS:
        setattr(network, _BROKEN_POOLS[model], nn.AdaptiveAvgPool3d((None, 1, 1)))
    return network


class DeepLabHead(nn.Module):
    """Their pyramid and decoder, for a ResNet-101's features and two classes."""

    def __init__(self, checkout: Path) -> None:
        super().__init__()
        sys.path.insert(0, str(checkout / "segmentation"))
        self.pyramid = importlib.import_module("aspp").build_aspp("resnet", 16, nn.BatchNorm3d)
        self.decoder = importlib.import_module("decoder").build_decoder(2, "resnet", nn.BatchNorm3d)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return self.decoder(self.pyramid(coarse), fine)
