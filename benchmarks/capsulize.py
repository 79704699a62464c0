"""Fine-tune a pretrained network and its capsulized copy alike, and compare accuracy, parameters and latency."""

import argparse
import time
import timeit

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import capsnets
from capsnets.data.loading import LoadOptions, load_training_data
from capsnets.data.readers.classification.reader import ClassificationReader
from capsnets.data.source import open_source
from capsnets.data.splits import Split
from capsnets.settings import DataSettings

BATCH_SIZE, WARMUP = 64, 0.1
# A fit is far from what it replaces, and needs a higher rate than the original does.
RATES = {"original": 3e-3, "capsulized": 1.5e-2}


def prepare(model: nn.Module, images: Tensor, side: int) -> Tensor:
    mean, std = (255 * torch.tensor(model.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    return F.interpolate((images - mean) / std, side, mode="bilinear").contiguous(memory_format=torch.channels_last)


def fine_tune(model: nn.Module, split: Split, count: int, side: int, rate: float) -> None:
    batches = torch.randperm(len(split))[:count].split(BATCH_SIZE)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rate, len(batches), pct_start=WARMUP, anneal_strategy="linear"
    )
    for images, labels in zip(split.images(batches), split.targets(batches), strict=True):
        F.cross_entropy(model(prepare(model, images, side)), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


@torch.no_grad()
def accuracy(model: nn.Module, split: Split, side: int) -> float:
    batches = split.images(torch.arange(len(split)).split(BATCH_SIZE))
    predicted = torch.cat([model(prepare(model, images, side)).argmax(1) for images in batches])
    return (predicted == split.labels).float().mean().item()


@torch.no_grad()
def latency(model: nn.Module, batch: int) -> float:
    """Milliseconds of this process's time, at 224 pixels."""
    images = torch.randn(batch, 3, 224, 224).to(memory_format=torch.channels_last)
    return 1000 * min(timeit.repeat(lambda: model(images), timer=time.process_time, number=1, repeat=6))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="as for `capsnets train`")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--images", type=int, default=12_800, help="to train on, once each")
    parser.add_argument("--side", type=int, default=64)
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    data = load_training_data(
        open_source(arguments.data, ClassificationReader(), DataSettings()), 0.1, LoadOptions(channels=3)
    )
    print("| Network | Parameters | Test accuracy | Batch 1, ms | Batch 16, ms |\n|---|--:|--:|--:|--:|")
    for name, rate in RATES.items():
        torch.manual_seed(0)
        model = timm.create_model(arguments.model, pretrained=True, num_classes=len(data.classes))
        model = model.to(memory_format=torch.channels_last)
        model = model if name == "original" else capsnets.capsulize(model)
        fine_tune(model.train(), data.train, arguments.images, arguments.side, rate)
        print(
            f"| {name} | {sum(weight.numel() for weight in model.parameters()):,} "
            f"| {accuracy(model.eval(), data.test, arguments.side):.2%} "
            f"| {latency(model, 1):.0f} | {latency(model, 16):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
