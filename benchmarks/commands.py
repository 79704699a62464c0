"""Time start-up and each command as a whole process, on generated JPEG files, at two sizes of data."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.data import NARROW, write_images
from benchmarks.harness import megabytes

COUNTS = (10_000, 100_000)
_IMPORT = "import torch, time; started = time.perf_counter(); import {}; print(time.perf_counter() - started)"


def run(*arguments: object) -> tuple[float, float]:
    """A command's seconds and peak MB."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "capsnets", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed.")
    return time.perf_counter() - started, megabytes(usage.ru_maxrss)


def show(what: str, *arguments: object) -> None:
    seconds, peak = run(*arguments)
    print(f"| {what} | {seconds:.1f} | {peak:,.0f} |", flush=True)


def main() -> None:
    print("| Command | Seconds | Peak, MB |\n|---|--:|--:|")
    for module in ("capsnets", "capsnets.nn"):
        seconds = float(subprocess.check_output([sys.executable, "-c", _IMPORT.format(module)]))
        print(f"| `import {module}`, after torch | {seconds:.3f} | |")
    print(f"| `--help` | {run('--help')[0]:.1f} | |")
    show("`models`", "models")
    with tempfile.TemporaryDirectory() as scratch:
        folder, shipped = Path(scratch), "pt_small-fashion-mnist"
        for count in COUNTS:
            write_images(folder / str(count), 32, count)
        image = folder / str(COUNTS[0]) / "0" / "0.jpg"
        show("`predict` on one image", "predict", shipped, image)
        show("`summary pt_resnet110`", "summary", "pt_resnet110")
        show("`export` of `pt_small`", "export", shipped, "--out", folder / "model.onnx")
        show("`explain` of `pt_small`", "explain", shipped, "--count", 1, "--out", folder / "explained")
        for count in COUNTS:
            data, out = folder / str(count), folder / f"run-{count}"
            settings = ("--data", data, "--out", out, "--options", NARROW, "--epochs", 1, "--quiet")
            show(f"`train`, one epoch of {count:,} files", "train", *settings)
            show("`evaluate` on their training split", "evaluate", out, "--split", "train")
            show("`predict` on them all", "predict", out, data, "--json")


if __name__ == "__main__":
    main()
