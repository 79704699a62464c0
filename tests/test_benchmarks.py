"""A baseline that computed something else would make the ratios meaningless."""

import importlib
import pkgutil

import pytest
import torch

import benchmarks
from benchmarks import routing_baseline
from capsnets import nn
from tests.agreement import uneven


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.DynamicConv2d(12, 4, 5, 4, 2, padding=1),
        lambda: nn.InvertedConv2d(12, 4, 5, 4, 3, 2),
        lambda: nn.EMConv2d(12, 4, 3, 4, 2, 2),  # its windows do not overlap, so they need not compete
        lambda: nn.SelfRoutingConv2d(12, 4, 5, 4, 3, padding=1),
        lambda: nn.EfficientConv2d(12, 4, 5, 4, 3),
        lambda: nn.MixLinear(12, 4, 6, 4),
    ],
)
def test_the_routing_baseline_computes_the_same(build):
    layer = uneven(build()).double()
    grid = (4, 4) if isinstance(layer, nn.RoutedConv2d) else ()
    inputs = (torch.randn(2, 12, 4, *grid).double(), torch.rand(2, 12, *grid).double())
    if isinstance(layer, nn.EMConv2d | nn.SelfRoutingConv2d):
        expected, actual = layer(inputs), routing_baseline.run(layer, *inputs)
    else:
        expected, actual = [layer(inputs[0])], routing_baseline.run(layer, inputs[0])
    for ours, theirs in zip(expected, actual, strict=True):
        torch.testing.assert_close(ours.movedim((-2, -1), (1, 2)).flatten(0, 2) if grid else ours, theirs)


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(benchmarks.__path__)])
def test_every_benchmark_can_be_imported(name):
    if name.startswith("gpu_"):
        pytest.importorskip("triton")
    assert importlib.import_module(f"benchmarks.{name}").__doc__
