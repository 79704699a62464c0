"""Check every GPU path against the float64 definition, then print the benchmark tables and save all as JSON."""

import argparse
import json
import math
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import torch
import triton

from benchmarks import gpu_timing, routing
from benchmarks.gpu_agreement import CASES, TOLERANCES, graph_error, relative_errors
from benchmarks.gpu_timing import CONTENDERS, MODELS, Row

DEVICE, CHECKED_BATCH = "cuda", 67


def check(name: str, dtype: torch.dtype, kernels: bool) -> Row:
    errors = dict(relative_errors(CASES[name], CHECKED_BATCH, DEVICE, dtype, kernels))
    worst = max(errors, key=lambda part: (math.isnan(errors[part]), errors[part]))
    path = "kernels" if kernels else "plain"
    return {
        "case": name,
        "path": path,
        "dtype": str(dtype),
        "worst": worst,
        "error": errors[worst],
        "passed": errors[worst] < TOLERANCES[dtype],
    }


def check_graph() -> Row:
    error = graph_error(DEVICE)
    return {
        "case": "ten steps",
        "path": "CUDA graph",
        "dtype": str(torch.float32),
        "worst": "weights",
        "error": error,
        "passed": error < 1e-2,
    }


def benchmarks() -> Iterator[tuple[str, Row]]:
    """Each row with its table. What compiles longest comes last."""
    torch.backends.cudnn.benchmark = True
    yield from (("kernels", row) for row in gpu_timing.time_kernels(DEVICE))
    for case in (case for cases in routing.CASES.values() for case in cases[:2]):
        yield "routing", gpu_timing.time_routing(case, DEVICE)
    ours = {}
    for contender, (name, batch) in product(CONTENDERS, MODELS.items()):
        if contender != "CNN twin" or name != "pt_capsnet":
            measured = gpu_timing.time_step(name, contender, batch, DEVICE)
            ratio = measured / ours.setdefault(name, measured)
            yield "steps", {"model": f"{name}, batch {batch}", "code": contender, "ms": measured, "times ours": ratio}


def _send_benchmarks(pipe: Any) -> None:
    for entry in benchmarks():
        pipe.send(entry)
    pipe.send(None)


def print_table(title: str, rows: list[Row]) -> None:
    lines = [
        rows[0],
        ["---"] * len(rows[0]),
        *([f"{cell:.3g}" if type(cell) is float else str(cell) for cell in row.values()] for row in rows),
    ]
    print(f"\n## {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--minutes", type=float, default=7.5, help="benchmarks that do not fit are left out")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("gpu-check needs a CUDA GPU. Without one, `make test` runs the kernels in Triton's interpreter.")
    deadline, context = time.monotonic() + 60 * arguments.minutes, multiprocessing.get_context("spawn")
    about = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__, "triton": triton.__version__}
    print(*about.values(), sep=", ")

    # Compiling takes most of the checks' time, so several processes share them.
    with context.Pool(min(8, os.cpu_count() or 1)) as pool:
        graph = pool.apply_async(check_graph)
        tables = {"checks": [*pool.starmap(check, product(CASES, TOLERANCES, (False, True))), graph.get()]}
    passed, finished = all(row["passed"] for row in tables["checks"]), False
    if passed:
        ours, theirs = context.Pipe()
        process = context.Process(target=_send_benchmarks, args=(theirs,))
        process.start()
        theirs.close()
        try:
            while ours.poll(max(0, deadline - time.monotonic())) and not (finished := (entry := ours.recv()) is None):
                tables.setdefault(entry[0], []).append(entry[1])
        except EOFError:  # its traceback is on the terminal
            passed = False
        process.kill()

    for title, rows in tables.items():
        print_table(title, rows)
    arguments.out.write_text(json.dumps(about | {"complete": finished} | tables, indent=2))
    print(f"\nSaved {arguments.out}." + " Some benchmarks were not measured." * (not finished))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
