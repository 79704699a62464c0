"""What the package asks of the environment, and what it leaves alone."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def imported_packages(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


@pytest.mark.parametrize(("folder", "leaves_out"), [("src", {"test", "dev"}), ("tests", {"dev"})])
def test_every_imported_package_is_declared(folder, leaves_out):
    extras = [
        line for name, lines in PROJECT["optional-dependencies"].items() if name not in leaves_out for line in lines
    ]
    declared = {canonicalize_name(Requirement(line).name) for line in PROJECT["dependencies"] + extras}
    packages = set(imported_packages(ROOT / folder)) - sys.stdlib_module_names - {"capsnets", "tests", "benchmarks"}
    owners = packages_distributions()
    assert {name for name in packages if not declared & set(map(canonicalize_name, owners.get(name, [name])))} == set()


@pytest.mark.slow
def test_predicting_changes_nothing_else_in_the_process():
    script = """
import logging, os, random, signal, warnings
import cv2, numba, numpy, PIL.Image, torch
from torch.optim import optimizer

def state():
    names = vars(optimizer) | vars(torch.nn.modules.module)
    tables = {name: len(table) for name, table in names.items() if name.startswith("_global_") and "hooks" in name}
    assert len(tables) > 4
    return (
        tables, dict(os.environ), torch.get_rng_state().tolist(), random.getstate(),
        numpy.random.get_state()[1].tolist(),
        torch.get_num_threads(), cv2.getNumThreads(), torch.is_grad_enabled(), torch.get_default_dtype(),
        PIL.Image.MAX_IMAGE_PIXELS, logging.root.level, list(logging.root.handlers), signal.getsignal(signal.SIGINT),
        list(warnings.filters),
    )

before = state()
import capsnets
capsnets.load("pt_small-fashion-mnist").predict(numpy.zeros((16, 28, 28), numpy.uint8))
assert [index for index, (old, new) in enumerate(zip(before, state())) if old != new] == []
"""
    subprocess.run([sys.executable, "-c", script], check=True)
