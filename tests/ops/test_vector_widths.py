"""The CPU kernels at the vector width that this machine does not have."""

import subprocess
import sys
from pathlib import Path

import pytest

from capsnets.ops.cpu import host

TESTS = Path(__file__).parents[1]
KERNEL_TESTS = (
    "ops/test_kernels.py",
    "ops/test_votes.py",
    "ops/test_length.py",
    "nn/test_norm.py",
    "nn/test_routers.py",
)


def test_the_kernels_use_the_width_that_is_set(pytestconfig):
    from capsnets.ops.cpu import routines, vectors

    lanes = pytestconfig.getoption("lanes") or host.REGISTER_LANES
    assert (vectors.VECTOR.count, max(tile.lanes for tile in routines.TILES)) == (lanes, {8: 24, 16: 32}[lanes])


@pytest.mark.slow
def test_the_other_width():
    options = ["--lanes", str({8: 16, 16: 8}[host.REGISTER_LANES]), "-q", "-m", "not slow", "-p", "no:cacheprovider"]
    options += ["-k", "not definition and not float64"]
    command = [sys.executable, "-m", "pytest", *options, __file__, *KERNEL_TESTS]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
