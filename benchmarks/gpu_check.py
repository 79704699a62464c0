"""Check every GPU path against the float64 definition, then print the benchmark tables and save all as JSON."""

import argparse
import json
import math
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
import triton

from benchmarks import gpu_timing, routing
from benchmarks.gpu_agreement import CASES, GRAPH_TOLERANCE, GRAPHED, TOLERANCES, graph_error, relative_errors
from benchmarks.gpu_timing import CONTENDERS, MODELS, Row

DEVICE, CHECKED_BATCH = "cuda", 67


def check_layer(name: str, dtype: torch.dtype, kernels: bool) -> tuple[str, bool]:
    errors = dict(relative_errors(CASES[name], CHECKED_BATCH, DEVICE, dtype, kernels))
    worst = max(errors, key=lambda part: (math.isnan(errors[part]), errors[part]))
    return f"{worst} is off by {errors[worst]:.1e}", errors[worst] < TOLERANCES[dtype]


def check_graph(model: str) -> tuple[str, bool]:
    error = graph_error(model, DEVICE)
    return f"the weights are off by {error:.1e}", error < GRAPH_TOLERANCE


def run_checks(deadline: float) -> list[Row]:
    """Compiling takes most of their time, so several processes share them."""
    checks = {
        f"{name}; {dtype}; {'kernels' if kernels else 'plain'}": partial(check_layer, name, dtype, kernels)
        for name, dtype, kernels in product(CASES, TOLERANCES, (False, True))
    }
    checks |= {f"{model}; CUDA graph": partial(check_graph, model) for model in GRAPHED}
    rows = []
    with multiprocessing.get_context("spawn").Pool(min(8, os.cpu_count() or 1)) as pool:
        for name, pending in {name: pool.apply_async(check) for name, check in checks.items()}.items():
            try:
                result, passed = pending.get(max(0, deadline - time.monotonic()))
            except Exception as error:  # a timeout too; the other checks still have something to say
                traceback.print_exc()
                result, passed = repr(error)[:200], False
            rows.append({"check": name, "result": result, "passed": passed})
    return rows


def benchmarks() -> Iterator[tuple[str, Row]]:
    """Each row with its table. What compiles longest comes last."""
    yield from (("kernels", row) for row in gpu_timing.time_kernels(DEVICE))
    for case in (case for cases in routing.CASES.values() for case in cases[:2]):
        yield "routing", gpu_timing.time_routing(case, DEVICE)
    ours = {}
    for (name, batch), contender in product(MODELS.items(), CONTENDERS):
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

    tables = {"checks": run_checks(deadline)}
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
