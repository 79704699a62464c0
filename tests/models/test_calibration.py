"""`capsulize` with data and with a budget."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import capsnets
from tests.agreement import assert_near
from tests.models.test_capsulize import LAYERS


def correlated(*shape):
    """Samples whose channels are mixtures of two sources, and a little noise."""
    sources = torch.randn(shape[0], *shape[2:], 2)
    return (sources @ torch.randn(2, shape[1])).movedim(-1, 1) + 0.05 * torch.randn(shape)


@torch.no_grad()
def error(converted, model, inputs):
    return ((converted(inputs) - model(inputs)).square().sum() / model(inputs).square().sum()).item()


def network():
    layers = [nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.Conv2d(16, 16, 3, 2)]
    return nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(64, 4, bias=False))


@pytest.mark.parametrize(("build", "shape"), LAYERS)
def test_the_share_that_is_kept_is_that_of_the_outputs_and_a_pt_layer_is_recovered(build, shape):
    layer, batches = build().double(), [torch.randn(shape).double() for _ in range(3)]
    layer.bias = None
    fitted = capsnets.capsulize(layer, data=batches)
    lost = sum((fitted(batch) - layer(batch)).square().sum() for batch in batches)
    whole = sum(layer(batch).square().sum() for batch in batches)
    assert fitted.conversion.replaced[""].kept == pytest.approx(1 - (lost / whole).item())
    layer.weight.data = fitted.weight.detach()
    assert_near(capsnets.capsulize(layer, data=batches).weight, layer.weight, 1e-6)


def test_gradient_descent_finds_no_better_fit():
    layer, inputs = nn.Linear(12, 8, bias=False).double(), correlated(200, 12).double()
    fitted = capsnets.capsulize(layer, data=inputs)
    pull = 0.05 * inputs.square().sum(0).mean()

    def loss():
        difference = fitted.weight - layer.weight.detach()
        return (inputs @ difference.T).square().sum() + pull * difference.square().sum()

    def backward():
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    reached = loss().item()
    optimizer = torch.optim.LBFGS(fitted.parameters(), max_iter=100, line_search_fn="strong_wolfe")
    optimizer.step(backward)
    assert reached < 1.1 * loss().item()


def test_a_fit_on_data_is_closer_on_new_data_and_leaves_the_model_alone():
    model, images = network(), correlated(160, 8, 6, 6)
    before = copy.deepcopy(model.state_dict())
    loader = DataLoader(TensorDataset(images[:128], torch.zeros(128)), 50, shuffle=True)
    on_data, on_weights = capsnets.capsulize(model, data=loader), capsnets.capsulize(model)
    assert model.training
    assert on_data.training
    assert all(weight.requires_grad for weight in on_data.parameters())
    torch.testing.assert_close(model.state_dict(), before)
    torch.testing.assert_close(on_data[1].state_dict(), model[1].state_dict())
    assert error(on_data.eval(), model.eval(), images[128:]) < 0.3 * error(on_weights.eval(), model, images[128:])


class Branches(nn.Module):
    """Two layers of one size, of which one hardly counts; one that is called twice; and one that never is."""

    def __init__(self):
        super().__init__()
        self.loud, self.faint, self.twice, self.idle = (nn.Linear(size, size) for size in (32, 32, 4, 4))

    def forward(self, inputs):
        return self.twice(input=self.twice((self.loud(inputs) + 0.01 * self.faint(inputs))[:, :4]))


def test_a_budget_takes_the_layer_that_does_least_harm_and_the_result_can_be_built_again():
    model, inputs = Branches(), torch.randn(256, 32)
    converted = capsnets.capsulize(model, data=inputs, budget=0.75)
    assert list(converted.conversion.replaced) == ["faint"]
    assert "budget" in converted.conversion.left["loud"]
    again = capsnets.capsulize(Branches(), skip=converted.conversion.skip)
    again.load_state_dict(converted.state_dict())
    assert_near(again(inputs), converted(inputs), 1e-6)
    assert len(capsnets.capsulize(model, data=inputs).conversion.replaced) == 4


@pytest.mark.parametrize("budget", [0.4, 0.55, 0.8, 0.99, 1])
@pytest.mark.parametrize("with_data", [True, False])
def test_a_budget_is_met_with_no_layer_to_spare(budget, with_data):
    model = network()
    converted = capsnets.capsulize(model, data=correlated(16, 8, 6, 6) if with_data else None, budget=budget)

    def size(module):
        return sum(weight.numel() for weight in module.parameters())

    assert size(converted) <= budget * size(model)
    for name in converted.conversion.replaced:
        assert size(converted) - size(converted[int(name)]) + size(model[int(name)]) > budget * size(model)


def test_zero_inputs_and_zero_weights_are_fitted():
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Linear(8, 8))
    nn.init.zeros_(model[0].weight)
    converted = capsnets.capsulize(model, data=torch.randn(9, 8))
    assert not converted[0].weight.any()
    assert_near(converted[1].weight, capsnets.capsulize(model[1]).weight, 1e-6)


def test_only_the_first_samples_are_read():
    batches = iter(torch.randn(10, 4, 8))
    capsnets.capsulize(nn.Linear(8, 8), data=batches, max_samples=10)
    assert len(list(batches)) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 33}, "share of the parameters"),
        ({"budget": 0.1}, "leaves 0.778 of the parameters"),
        ({"data": []}, "no samples"),
        ({"data": "photos"}, "batches of the model's inputs"),
        ({"data": TensorDataset(torch.ones(3, 8))}, "DataLoader"),
        ({"data": torch.ones(3, 5)}, r"failed on a batch of data, torch.float32 \[3, 5\]"),
        ({"data": torch.full((3, 8), torch.nan)}, "not finite"),
        ({"data": torch.ones(3, 8), "fit": False}, "only one"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        capsnets.capsulize(nn.Linear(8, 8), **options)
