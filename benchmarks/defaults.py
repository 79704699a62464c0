"""Compare the default classifier with a linear probe and with plain fine-tuning, on the same splits.

Both baselines use the default's backbone at timm's 224x224: the short side is resized, and the centre is cropped.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import v2

import capsnets
from capsnets.data.loading import LoadOptions, load_training_data
from capsnets.data.readers.classification.reader import ClassificationReader
from capsnets.data.source import open_source
from capsnets.data.splits import Split
from capsnets.data.splitting.holdout import with_test_split
from capsnets.ops.cpu.host import HAS_BFLOAT16
from capsnets.settings import DataSettings
from capsnets.tasks.classification.choice import BACKBONE
from capsnets.tasks.classification.metrics import label_metrics

SIDE, BATCH_SIZE, EPOCHS, MIN_STEPS, RATE = 224, 32, 10, 200, 1e-3
SCORES = ("accuracy", "balanced_accuracy")


class Images(NamedTuple):
    pixels: list[Tensor]
    """Each uint8 `[3, H, W]`, with a short side of `SIDE`."""
    labels: Tensor


class Data(NamedTuple):
    classes: tuple[str, ...]
    train: Images
    validation: Images
    test: Images


def load(path: str, device: str) -> Data:
    """The splits that `capsnets.train` makes, from the images as they were before it resized them."""
    settings = DataSettings()
    source = with_test_split(open_source(path, ClassificationReader(), settings))
    data = load_training_data(source, settings.holdout, LoadOptions(size=(8, 8)))
    resize = v2.Compose([v2.RGB(), v2.Resize(SIDE, v2.InterpolationMode.BICUBIC)])

    def images(split: Split) -> Images:
        originals = (torch.tensor(split.originals[row]).permute(2, 0, 1) for row in split.rows.tolist())
        return Images([resize(image).to(device) for image in originals], split.labels)

    return Data(data.classes, *map(images, data.splits))


def forward(model: nn.Module, pixels: list[Tensor], crop: Callable[[Tensor], Tensor]) -> Tensor:
    batch = torch.stack([crop(image) for image in pixels]) / 255
    batch = v2.functional.normalize(batch, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    with torch.autocast(batch.device.type, torch.bfloat16, model.training and (batch.is_cuda or HAS_BFLOAT16)):
        return model(batch.contiguous(memory_format=torch.channels_last)).float()


@torch.no_grad()
def outputs(model: nn.Module, images: Images) -> Tensor:
    batches = (images.pixels[start : start + BATCH_SIZE] for start in range(0, len(images.pixels), BATCH_SIZE))
    return torch.cat([forward(model.eval(), batch, v2.CenterCrop(SIDE)).cpu() for batch in batches])


def score(model: nn.Module, images: Images, classes: tuple[str, ...]) -> dict:
    return label_metrics(outputs(model, images).argmax(1).numpy(), images.labels.numpy(), classes)


def create_backbone(classes: int, device: str) -> nn.Module:
    return timm.create_model(BACKBONE, True, num_classes=classes).to(device, memory_format=torch.channels_last)


def default(path: str, seed: int, device: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        run = capsnets.train(data=path, seed=seed, device=device, out=folder, progress=False)
    return run.metrics | {"model": run.config.model}


def probe(path: str, seed: int, device: str) -> dict:
    """Logistic regression on the frozen backbone's standardized features. It draws nothing at random."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    data, backbone = load(path, device), create_backbone(0, device)
    train, validation, test = (outputs(backbone, images).numpy() for images in data[1:])
    candidates = (
        make_pipeline(StandardScaler(), LogisticRegression(C=c, max_iter=1000)).fit(train, data.train.labels)
        for c in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
    )
    best = max(candidates, key=lambda fitted: fitted.score(validation, data.validation.labels))
    return {
        name: label_metrics(best.predict(features), images.labels.numpy(), data.classes)
        for name, features, images in (("validation", validation, data.validation), ("test", test, data.test))
    }


def fine_tuning(path: str, seed: int, device: str) -> dict:
    """AdamW on all weights, one cycle, random crops and flips; the latest of the best epochs on validation is kept."""
    torch.manual_seed(seed)
    data = load(path, device)
    model = create_backbone(len(data.classes), device)
    crop = v2.Compose([v2.RandomResizedCrop(SIDE, scale=(0.5, 1.0)), v2.RandomHorizontalFlip()])
    steps = max(1, len(data.train.labels) // BATCH_SIZE)
    epochs = max(EPOCHS, MIN_STEPS // steps)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, epochs * steps, pct_start=0.1)
    best, best_weights = {"accuracy": 0.0}, {}
    for _ in range(epochs):
        for batch in torch.randperm(len(data.train.labels)).split(BATCH_SIZE)[:steps]:
            logits = forward(model.train(), [data.train.pixels[index] for index in batch], crop)
            F.cross_entropy(logits, data.train.labels[batch].to(device)).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        metrics = score(model, data.validation, data.classes)
        if metrics["accuracy"] >= best["accuracy"]:
            best, best_weights = metrics, {name: tensor.clone() for name, tensor in model.state_dict().items()}
    model.load_state_dict(best_weights)
    return {
        "validation": best,
        "test": score(model, data.test, data.classes),
    }


METHODS = {"default": default, "probe": probe, "fine-tuning": fine_tuning}


def measure(method: str, path: str, seed: int, device: str) -> dict:
    """One line of the results. The times include reading the images."""
    started, cpu_started = time.perf_counter(), time.process_time()
    metrics = METHODS[method](path, seed, device)
    row = {"data": Path(path).stem, "method": method, "seed": seed, "device": device}
    row |= {name: metrics[name] for name in ("model", "epoch") if name in metrics}
    row |= {name: metrics["test"][name] for name in (*SCORES, "count")}
    row["validation_accuracy"] = metrics["validation"]["accuracy"]
    return row | {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu_started}


def print_table(rows: list[dict]) -> None:
    print("| Data | Method | Seeds | Test accuracy | Balanced accuracy | Seconds |\n|---|---|--:|--:|--:|--:|")
    for data, method in sorted({(row["data"], row["method"]) for row in rows}):
        runs = [row for row in rows if (row["data"], row["method"]) == (data, method)]
        accuracy, balanced, seconds = (statistics.mean(run[name] for run in runs) for name in (*SCORES, "seconds"))
        print(f"| {data} | {method} | {len(runs)} | {accuracy:.2%} | {balanced:.2%} | {seconds:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help="as for `capsnets train`; with none, the results so far are printed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--results", type=Path, default=Path("defaults.jsonl"), help="each result is appended to it")
    arguments = parser.parse_args()

    for path in arguments.data:
        for method in arguments.methods:
            for seed in arguments.seeds[:1] if method == "probe" else arguments.seeds:
                line = json.dumps(measure(method, path, seed, arguments.device))
                print(line, flush=True)
                with arguments.results.open("a") as results:
                    results.write(f"{line}\n")
    print_table([json.loads(line) for line in arguments.results.read_text().splitlines()])


if __name__ == "__main__":
    main()
