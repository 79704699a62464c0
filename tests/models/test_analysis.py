"""Summaries of any module, couplings of whole networks, and gradients back to the pixels."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import capsnets
from capsnets import nn
from tests.agreement import assert_near
from tests.forms import SMALL


class Projecting(torch.nn.Module):
    """Multiplies by a weight of its own between its children, and calls one of them twice."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv1d(3, 3, 5, padding=2), torch.nn.BatchNorm1d(3)
        self.weight = torch.nn.Parameter(torch.randn(16, 7))

    def forward(self, images):
        return self.conv(self.norm(self.conv(images.flatten(2))) @ self.weight)


def test_summary_counts_layers_that_it_does_not_know_and_leaves_the_module_alone():
    module = Projecting().eval()
    before = copy.deepcopy(module.state_dict())
    summary = capsnets.summary(module, image_size=4, batch_size=5)
    assert summary.total.macs == (16 + 7) * 3 * 3 * 5 + 3 * 16 * 7
    assert (summary.total.parameters, summary.total.output_shape) == (48 + 6 + 112, (5, 3, 7))
    assert sum(layer.parameters for layer in summary.layers) == summary.total.parameters
    torch.testing.assert_close(module.state_dict(), before)
    assert not module.training


def test_summary_takes_capsules_as_inputs():
    layer = nn.PTLinear(6, 4, 3, 2)
    assert capsnets.summary(layer, inputs=torch.randn(5, 6, 4)).total.macs == 6 * 4 * 2 + 2 * 3 * 6


def test_summary_of_a_built_model_is_that_of_its_name_and_half_of_torchs_flops():
    model = capsnets.create_model("pt_small", 4, 1, 20, **SMALL["pt_small"])
    by_name = capsnets.summary("pt_small", 4, 1, 20, **SMALL["pt_small"])
    assert [layer.macs for layer in capsnets.summary(model).layers] == [layer.macs for layer in by_name.layers]
    with FlopCounterMode(display=False) as counter:
        model(torch.randn(2, 1, 20, 20))
    assert counter.get_total_flops() == pytest.approx(2 * 2 * by_name.total.macs, rel=0.1)


def test_traced_couplings_and_votes_rebuild_a_networks_output():
    network = torch.nn.Sequential(nn.DynamicConv2d(3, 4, 5, 2, 2), nn.DynamicLinear(5 * 3 * 4, 2, 6, 4))
    for router in (network[0].router, network[1]):
        torch.nn.init.normal_(router.weight)
    inputs = torch.randn(2, 3, 4, 4, 5)
    routings = capsnets.trace_routing(network, inputs, votes=True)
    assert list(routings) == ["0", "1"]
    for (couplings, votes), expected in zip(routings.values(), (network[0](inputs), network(inputs)), strict=True):
        assert_near(capsnets.ops.squash((couplings.unsqueeze(3) * votes).sum(1)), expected, 1e-4)
    assert capsnets.trace_routing(network, inputs)["0"].votes is None
    assert network.training


@pytest.mark.parametrize("window", [None, ((-1000.0, 3000.0),)])
def test_a_run_is_a_differentiable_module_from_pixels_to_logits(run, window):
    predictor = capsnets.load(run, "cpu")
    predictor = replace(predictor, preprocessing=replace(predictor.preprocessing, window=window))
    levels = 10 + 230 * torch.rand(2, 1, 12, 16)
    pixels = levels if window is None else -1000 + 4000 * levels / 255
    module = predictor.to_module()
    assert_near(module(pixels), predictor.scores(levels), 1e-4)
    assert torch.autograd.gradcheck(module.double(), pixels.double().requires_grad_(), fast_mode=True)
