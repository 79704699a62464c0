"""Train for one epoch on generated JPEG files, and measure the wait for batches and the peak memory."""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np

import capsnets
from benchmarks.harness import peak_megabytes
from capsnets.training.engine.loop import Loop

NARROW = {"channels": [8, 8], "widths": [[4, 4]]}
# side, count, cache_gib, pt_small's options
CASES = ((32, 20_000, 2, {}), (32, 20_000, 0, {}), (128, 3_000, 0, NARROW), (128, 30_000, 0, NARROW))
CLASSES = 10


def write_images(folder: Path, side: int, count: int) -> None:
    """Smooth pictures, all different, since copies would stay in one split."""
    generator = np.random.default_rng(0)
    for label in range(CLASSES):
        (folder / str(label)).mkdir(parents=True)
        for index in range(count // CLASSES):
            picture = cv2.resize(generator.integers(0, 256, (8, 8, 3), np.uint8), (side, side))
            cv2.imwrite(str(folder / str(label) / f"{index}.jpg"), picture)


def measure(side: int, count: int, cache_gib: float, options: dict[str, Any]) -> tuple[float, float, float]:
    """The epoch's seconds, the share of them spent reading and augmenting batches, and the peak MB."""
    batches, waits, ends = Loop._batches, [], []

    def timed_batches(loop: Loop) -> Iterator[Any]:
        asked = time.perf_counter()
        for batch in batches(loop):
            waits.append(time.perf_counter() - asked)
            yield batch
            ends.append(asked := time.perf_counter())

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Loop, "_batches", timed_batches):
        write_images(Path(folder, "photos"), side, count)
        settings = {"image_size": side, "cache_gib": cache_gib, "options": options, "epochs": 1, "batch_size": 128}
        capsnets.train(data=f"{folder}/photos", out=f"{folder}/run", progress=False, **settings)
    seconds = ends[-1] - ends[0]  # without the first step, which compiles
    return seconds, sum(waits[1:]) / seconds, peak_megabytes()


def main() -> None:
    print("| Images | Source | Model | Epoch, s | Waiting | Peak, MB |\n|---|---|---|--:|--:|--:|")
    for case in CASES:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            seconds, waiting, peak = process.apply(measure, case)
        side, count, cache_gib, options = case
        source, model = "memory" if cache_gib else "streamed", "narrow" if options else "`pt_small`"
        print(
            f"| {count:,} of {side}x{side} | {source} | {model} | {seconds:.1f} | {waiting:.1%} | {peak:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
