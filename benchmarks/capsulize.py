"""Fine-tune a pretrained network, capsulize it, distil the copy from it, and compare their accuracies."""

import argparse
import copy
import tempfile
import time
import timeit
from dataclasses import replace
from functools import partial
from pathlib import Path

import timm
import torch
from torch import Tensor, nn

import capsnets
from capsnets.data.loading import LoadOptions, load_training_data
from capsnets.data.readers.classification.reader import ClassificationReader
from capsnets.data.source import open_source
from capsnets.deploy.predictor import Predictor
from capsnets.settings import DataSettings
from capsnets.utils.modules import count_parameters

Data = dict[str, tuple[Tensor, Tensor]]
DISTILLED_EPOCHS = 2


def load(name: str, side: int, most: dict[str, int | None]) -> Data:
    """Images and labels by split, with at `most` so many in each."""
    source = open_source(name, ClassificationReader(), DataSettings())
    loaded = load_training_data(source, 0.1, LoadOptions(size=(side, side), channels=3))
    splits = {split: getattr(loaded, split).at_most(count) for split, count in most.items()}
    return {split: (next(part.images([torch.arange(len(part))])), part.labels) for split, part in splits.items()}


def accuracy(predictor: Predictor, images: Tensor, labels: Tensor) -> float:
    label_of_output = torch.tensor([int(name) for name in predictor.classes])
    return (label_of_output[predictor.scores(images).argmax(1)] == labels).float().mean().item()


@torch.no_grad()
def latency(model: nn.Module, batch: int) -> float:
    """Milliseconds of this process's time, on the CPU at 224 pixels."""
    model = copy.deepcopy(model).cpu().eval()
    images = torch.randn(batch, 3, 224, 224).to(memory_format=torch.channels_last)
    return 1000 * min(timeit.repeat(lambda: model(images), timer=time.process_time, number=1, repeat=6))


def print_row(title: str, predictor: Predictor, data: Data, started: float) -> None:
    seconds = time.monotonic() - started
    scores = " | ".join(f"{accuracy(predictor, *data[split]):.2%}" for split in ("validation", "test"))
    print(f"| {title} | {count_parameters(predictor.model):,} | {scores} | {seconds:.0f} |", flush=True)


def compare(arguments: argparse.Namespace, out: Path) -> None:
    most = {"train": arguments.images, "validation": arguments.scored_images, "test": arguments.scored_images}
    data = load(arguments.data, arguments.side, most)
    images, labels = data["train"]
    settings = {name: getattr(arguments, name) for name in ("device", "precision", "batch_size", "seed")}
    train = partial(capsnets.train, data=data, image_size=arguments.side, flip=True, progress=False, **settings)
    print("| Network | Parameters | Validation | Test | Seconds |\n|---|--:|--:|--:|--:|")

    started = time.monotonic()
    torch.manual_seed(arguments.seed)
    model = timm.create_model(arguments.model, pretrained=True, num_classes=int(labels.max()) + 1)
    original = train(model=model.to(memory_format=torch.channels_last), epochs=arguments.epochs, out=out / "original")
    teacher = original.predictor
    print_row("The original", teacher, data, started)

    samples = teacher.preprocessing.normalize(images[torch.randperm(len(images))[: arguments.samples]])
    for title, inputs in {"Fitted to the weights": None, "Fitted on data": samples}.items():
        started = time.monotonic()
        converted = capsnets.capsulize(teacher.model, data=inputs, budget=arguments.budget, max_samples=len(samples))
        print_row(title, replace(teacher, model=converted), data, started)

    runs = {}
    for rate in arguments.rates:
        started = time.monotonic()
        student, folder = copy.deepcopy(converted), out / f"distilled-{rate}"
        runs[rate] = train(model=student, teacher=original, epochs=DISTILLED_EPOCHS, learning_rate=rate, out=folder)
        print_row(f"Distilled at a rate of {rate}", runs[rate].predictor, data, started)
    best = max(runs, key=lambda rate: runs[rate].metrics["validation"]["accuracy"])
    print(f"\nValidation chooses the rate {best}.\n\n{converted.conversion}")
    if arguments.latency:
        torch.set_num_threads(1)
        for title, network in {"The original": teacher.model, "Capsulized": converted}.items():
            print(f"{title}: {latency(network, 1):.0f} ms for one image, {latency(network, 16):.0f} ms for 16")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10", help="as for `capsnets train`, like the next four")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="resnet18.a1_in1k", help="timm's name for the original")
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=4, help="for which the original is fine-tuned")
    parser.add_argument("--budget", type=float, default=0.33)
    parser.add_argument("--samples", type=int, default=1024, help="training images that the fit sees")
    parser.add_argument("--rates", type=float, nargs="+", default=[0.001, 0.002], help="of the distillation")
    parser.add_argument("--images", type=int, help="train on at most this many")
    parser.add_argument("--scored-images", type=int, help="validate and test on at most this many each")
    parser.add_argument("--latency", action="store_true", help="also time both networks on one CPU thread")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        compare(arguments, arguments.out or Path(temporary))


if __name__ == "__main__":
    main()
