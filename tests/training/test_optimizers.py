import pytest
import torch

import capsnets
from capsnets.data.named import NAMED_DATA, find_named
from capsnets.models import model_info
from capsnets.settings import check_settings
from capsnets.tasks import get_task
from capsnets.training.optim.matrices import hidden_weights
from capsnets.training.optim.muon import Muon, orthogonalize
from capsnets.training.optim.optimizers import Optimizers
from capsnets.training.optim.schedule import rate_factor
from capsnets.training.optim.soap import Soap
from capsnets.training.setup.recipes import apply_recipe, recipes_of
from tests.forms import RECIPES


def task_of(name):
    return get_task(model_info(name).task)


def recipe_for(data=None, **settings):
    return apply_recipe(task_of(settings.get("model", "pt_small")), settings, data and find_named(data))


@pytest.mark.parametrize(("name", "recipe"), RECIPES)
def test_every_parameter_is_in_exactly_one_optimizer(name, recipe):
    with torch.device("meta"):
        model = capsnets.create_model(name)
    optimizers = Optimizers(model, recipe_for(model=name, recipe=recipe), total_steps=10).optimizers
    optimized = [
        id(weight) for optimizer in optimizers for group in optimizer.param_groups for weight in group["params"]
    ]
    assert sorted(optimized) == sorted(map(id, model.parameters()))


@pytest.mark.parametrize(
    ("name", "epochs", "batch_size", "weight_decay", "rates"),
    [
        ("pt_small", 100, 128, 1e-4, {0: 0.1, 50: 0.01}),
        ("pt_capsnet", 160, 128, 1e-4, {0: 0.1, 80: 0.01, 120: 0.001}),
        ("pt_resnet110", 160, 128, 1e-4, {0: 0.1, 80: 0.01, 120: 0.001}),
        ("pt_wrn28", 200, 128, 5e-4, {0: 0.1, 60: 0.02, 120: 0.004, 160: 0.0008}),
        ("pt_densenet100", 375, 64, 1e-4, {0: 0.07, 150: 0.014, 225: 0.0028, 300: 0.00056}),
        ("densenet100", 300, 64, 1e-4, {0: 0.1, 150: 0.01, 225: 0.001}),
        ("mixcaps_resnet", 350, 16, 5e-4, {0: 0.01, 150: 0.001, 250: 0.0001}),
        ("inverted_simple", 350, 128, 5e-4, {0: 0.1, 150: 0.01, 250: 0.001}),
        ("sr_capsnet", 350, 64, 1e-4, {0: 0.1, 150: 0.01, 250: 0.001}),
    ],
)
def test_paper_recipes(name, epochs, batch_size, weight_decay, rates):
    recipe = recipe_for("mnist", model=name, recipe="paper")
    assert (recipe.epochs, recipe.batch_size, recipe.weight_decay) == (epochs, batch_size, weight_decay)
    assert (recipe.optimizer, recipe.shift, recipe.rotate, recipe.flip, recipe.label_smoothing) == (
        "sgd",
        4,
        0,
        True,
        0,
    )
    steps = [recipe.learning_rate * rate_factor(recipe, step, 7 * epochs) for step in range(7 * epochs)]
    changes = {step / 7: rate for step, rate in enumerate(steps) if step == 0 or rate != steps[step - 1]}
    assert changes == pytest.approx(rates)


@pytest.mark.parametrize(("name", "loss", "period"), [("capsnet", "margin", 2000), ("em_capsnet", "spread", 20_000)])
def test_adam_recipes_decay_by_4_percent_a_period(name, loss, period):
    recipe = recipe_for("mnist", model=name, recipe="paper")
    steps = recipe.epochs * (54_000 // recipe.batch_size)
    assert (recipe.optimizer, recipe.loss, recipe.flip) == ("adam", loss, False)
    assert rate_factor(recipe, period, steps) == pytest.approx(0.96, abs=0.005)


def test_muon_takes_the_primary_convolution_but_not_the_first_layer_or_the_decoder():
    model = capsnets.create_model("capsnet", width=4, decoder="linear")
    _, muon = Optimizers(model, recipe_for(model="capsnet"), total_steps=10).optimizers
    assert [id(weight) for group in muon.param_groups for weight in group["params"]] == [
        id(model.features[-1].conv.weight)
    ]


def test_soap_takes_the_first_layer_too_if_asked():
    model = capsnets.create_model("mixcaps_simple", width=4, capsules=2)
    settings = recipe_for(optimizer="soap", precondition_first=True)
    assert hidden_weights(model, settings).matrices == [model.features[1].weight, model.features[-1].conv.weight]


def test_a_plain_modules_first_and_last_layers_are_those_that_it_calls_first_and_last():
    class Backwards(torch.nn.Module):
        def __init__(self, problem):
            super().__init__()
            self.middle, self.last, self.first = (torch.nn.Linear(*sizes) for sizes in ((4, 5), (5, 10), (12, 4)))

        def forward(self, images):
            return self.last(self.middle(self.first(images.flatten(1))))

    model = capsnets.create_model(Backwards, image_size=2)
    assert hidden_weights(model, recipe_for(optimizer="muon")).matrices == [model.features.middle.weight]


@pytest.mark.parametrize(("name", "recipe"), RECIPES)
def test_a_recipe_holds_valid_settings(name, recipe):
    for data in (None, *(named.name for named in NAMED_DATA)):
        config = recipe_for(data, model=name, recipe=recipe)
        check_settings({key: value for key, value in config.to_dict().items() if value is not None})
        assert config.loss == recipes_of(task_of(name), name)[recipe]["loss"]


def descend(make_optimizer, weight, grads):
    weight = torch.nn.Parameter(weight.clone())
    optimizer = make_optimizer([weight])
    for weight.grad in grads:
        optimizer.step()
    return weight.detach()


def soap(weights):
    return Soap([{"params": weights, "stacked": True}], lr=0.1, momentum=0.9, weight_decay=0.2)


def test_soap_is_adamw_where_it_does_not_rotate(monkeypatch):
    monkeypatch.setattr("capsnets.training.optim.soap._MAX_ROTATED", 0)
    weight, *grads = torch.randn(9, 2, 3, 4).double()
    expected = descend(lambda weights: torch.optim.AdamW(weights, 0.1, (0.9, 0.97), 1e-9, 0.2), weight, grads)
    torch.testing.assert_close(descend(soap, weight, grads), expected)


def test_soap_turns_with_the_problem():
    left, right = (torch.linalg.qr(torch.randn(2, 4, 4).double()).Q for _ in "lr")
    problem = torch.randn(50, 2, 4, 4).double()
    turned = left @ problem @ right
    expected = left @ descend(soap, problem[0], problem[1:]) @ right
    torch.testing.assert_close(descend(soap, turned[0], turned[1:]), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("optimizer", ["muon", "soap"])
def test_a_frozen_layer_is_left_alone(optimizer):
    model = capsnets.create_model("pt_small", channels=[4, 4], widths=[[4, 4]])
    frozen, learning = model.features[2][0].requires_grad_(False).weight, model.features[3][0].tuning_weight
    before, optimization = (frozen.clone(), learning.clone()), Optimizers(model, recipe_for(optimizer=optimizer), 10)
    model(torch.randn(4, 3, 32, 32)).square().sum().backward()
    optimization.step()
    assert [torch.equal(*pair) for pair in zip(before, (frozen, learning), strict=True)] == [True, False]


def test_a_cycle_rises_and_falls_without_wasting_a_step():
    recipe = recipe_for(warmup=0.2)
    assert [rate_factor(recipe, step, 10) for step in range(10)] == pytest.approx(
        [0.5, 1, *(n / 8 for n in range(8, 0, -1))]
    )
    assert rate_factor(recipe, 0, 1) == 1


@pytest.mark.parametrize("name", capsnets.list_models())
def test_default_recipes_mirror_only_where_labels_survive(name):
    flips = {
        data: recipe_for(data, model=name).flip for data in (None, "mnist", "kmnist", "fashion-mnist-sample", "cifar10")
    }
    assert flips == {None: False, "mnist": False, "kmnist": False, "fashion-mnist-sample": True, "cifar10": True}
    assert recipe_for(model=name, flip=True).flip


def test_cifar100_brings_its_forms_and_options_override_them():
    given = {"model": "pt_densenet100", "options": {"growth": 5}}
    assert recipe_for("cifar100", **given).options == {"growth": 5, "dim": 6, "pooling": "mean"}
    assert recipe_for("cifar10", **given).options == {"growth": 5}


@pytest.mark.parametrize("shape", [(3, 8, 40), (2, 30, 5)])
def test_orthogonalizing_is_close_to_the_svds_answer(shape):
    matrices = torch.randn(shape) * 50
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    in_own_basis = left.mT @ orthogonalize(matrices) @ right.mT
    singular_values = in_own_basis.diagonal(dim1=1, dim2=2)
    assert (singular_values - 1).abs().max() < 0.35
    torch.testing.assert_close(in_own_basis, singular_values.diag_embed(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("rank", [8, 256])
def test_a_wide_matrix_is_orthogonalized_as_by_the_plain_iteration(rank):
    matrix = torch.randn(256, rank) @ torch.randn(rank, 1024)
    left, values, right = torch.linalg.svd(matrix.double() / matrix.double().norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalize(matrix[None])[0].double(), (left * values) @ right, atol=1e-4, rtol=0)


def test_muon_steps_as_torchs_does_on_each_matrix_of_a_stack():
    stack = torch.nn.Parameter(torch.randn(2, 4, 3, 2, 2))
    matrices = [torch.nn.Parameter(matrix.detach().flatten(1).clone()) for matrix in stack]
    settings = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.3}
    ours, theirs = Muon([{"params": [stack], "stacked": True}], **settings), torch.optim.Muon(matrices, **settings)
    for _ in range(3):
        stack.grad = torch.randn_like(stack)
        for matrix, grad in zip(matrices, stack.grad, strict=True):
            matrix.grad = grad.flatten(1).clone()
        ours.step(), theirs.step()
    torch.testing.assert_close(stack.flatten(2), torch.stack(matrices), atol=0.01, rtol=0)  # theirs is bfloat16
