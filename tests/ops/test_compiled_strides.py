"""A compiled graph must not rely on the strides that torch's batch norm is predicted to return."""

import pytest
import torch

from capsnets import nn
from capsnets.ops import use_kernels
from tests.ops.test_fallbacks import assert_step_is_exact

pytestmark = pytest.mark.slow


def block(**options):
    return torch.nn.Sequential(
        nn.PTConv2d(3, 4, 6, 4, 3, **options),
        nn.CapsuleBatchNorm(6, activation="relu"),
        nn.PTConv2d(6, 4, 5, 3, **options),
    )


def compiled(module):
    torch.compiler.reset()
    return torch.compile(module, backend="aot_eager")


@pytest.mark.parametrize("training", [True, False])
def test_an_exported_program_can_be_compiled_and_trained(training):
    layers, capsules = block().train(training), torch.randn(5, 3, 4, 6, 6)
    exported = torch.export.export(layers, (capsules,)).module()
    assert_step_is_exact(layers, capsules, compiled(exported))


def test_the_definition_can_be_compiled_for_a_map_of_one_column():
    layers = block(tune_first=True)
    with use_kernels(False):
        assert_step_is_exact(layers, torch.randn(5, 3, 4, 6, 3), compiled(layers))
