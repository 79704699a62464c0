"""`FlopCounterMode` counts what the definitions compute, although the kernels are switched on."""

import subprocess
import sys

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import capsnets
from capsnets import nn
from capsnets.ops import use_kernels
from capsnets.ops.dispatch import can_use_kernel
from capsnets.ops.pt.frozen import FrozenPT

PT_MACS = 6 * 6 * 3 * 4 * 2 + 4 * 4 * 2 * 5 * 3 * 9  # prediction at 6x6 pixels, then 3x3 tuning at 4x4
LAYERS = {
    # How to build it, the shape of one sample, and the multiplications of its forward pass.
    "PT": (lambda: nn.PTConv2d(3, 4, 5, 2, 3), (3, 4, 6, 6), PT_MACS),
    "pre-activated PT": (
        lambda: nn.PreActivated(nn.CapsuleBatchNorm(3, activation="relu"), nn.PTConv2d(3, 4, 5, 2, 3)),
        (3, 4, 6, 6),
        PT_MACS,
    ),
    "linear PT": (lambda: nn.PTLinear(3, 4, 5, 2), (3, 4), 3 * 4 * 2 + 2 * 5 * 3),
    "votes": (lambda: nn.DynamicLinear(6, 4, 5, 2, iterations=3), (6, 4), 3 * (6 * 4 * 5 * 2)),
    "mix": (lambda: nn.MixLinear(6, 4, 5, 2), (6, 4), 6 * 5 * (4 + 2)),
    "convolutional mix": (
        lambda: nn.MixConv2d(3, 4, 5, 2, 3, input_size=4),
        (3, 4, 4, 4),
        (9 * 3) * 5 * (2 * 2) * (4 + 2),
    ),
}


def count_flops(module, inputs):
    """Of the forward pass, and of the backward pass."""
    with FlopCounterMode(display=False) as counter:
        outputs = module(inputs)
        forward = counter.get_total_flops()
        outputs.sum().backward()
    return forward, counter.get_total_flops() - forward


def assert_counts_as_definition(module, inputs):
    forward, backward = count_flops(module, inputs)
    with use_kernels(False):
        assert (forward, backward) == count_flops(module, inputs)
    assert backward > forward > 0
    return forward


@pytest.mark.parametrize("kind", LAYERS)
def test_each_kind_of_layer_is_counted(kind):
    build, shape, macs = LAYERS[kind]
    batch = 32
    assert assert_counts_as_definition(build(), torch.randn(batch, *shape, requires_grad=True)) == 2 * batch * macs


@pytest.mark.parametrize(
    ("name", "options"), [("pt_small", {}), ("pt_resnet110", {"depth": 14}), ("mixcaps_simple", {}), ("capsnet", {})]
)
def test_whole_models_are_counted(name, options):
    model = capsnets.create_model(name, in_channels=3, image_size=28, **options)
    assert assert_counts_as_definition(model, torch.randn(2, 3, 28, 28)) > 10**6


def test_a_frozen_layer_is_counted():
    layer = FrozenPT(torch.randn(3, 4, 2), torch.randn(2, 5, 3, 3, 3), (1, 1), (0, 0), (1, 1))
    with FlopCounterMode(display=False) as counter:
        layer(torch.randn(1, 3, 4, 6, 6))
    assert counter.get_total_flops() == 2 * PT_MACS


def test_only_an_active_counter_switches_the_kernels_off():
    capsules, counter = torch.ones(1), FlopCounterMode(display=False)
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: None):
        assert can_use_kernel(capsules)
    with counter:
        assert not can_use_kernel(capsules)
    assert can_use_kernel(capsules)


@pytest.mark.slow
def test_the_counter_may_be_imported_after_the_layers():
    script = """
import sys, torch
from capsnets import nn
assert "torch.utils.flop_counter" not in sys.modules and "triton" not in sys.modules
from torch.utils.flop_counter import FlopCounterMode
with FlopCounterMode(display=False) as counter:
    nn.PTConv2d(3, 4, 5, 2, 3)(torch.randn(1, 3, 4, 6, 6))
print(counter.get_total_flops())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout.strip() == str(2 * PT_MACS), done.stderr
