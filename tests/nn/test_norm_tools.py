"""The batch-norm tools of torch, Lightning and timm, on our norms and on torch's own with the same maths."""

import copy

import pytest
import torch
from pytorch_lightning.callbacks import BaseFinetuning
from timm.layers import BatchNormAct2d, freeze_batch_norm_2d
from torch.nn import BatchNorm3d, ReLU, Sequential, SyncBatchNorm
from torch.optim.swa_utils import update_bn

import capsnets
from capsnets import nn
from capsnets.training.distributed.sync_norms import synchronize_norms
from tests.agreement import assert_near, unsettle
from tests.forms import SMALL


def recalibrate(model):
    generator = torch.Generator().manual_seed(0)
    update_bn([mean + torch.randn(6, 4, 3, 5, 5, generator=generator) for mean in (1, 2, 6)], model)


def freeze_by_type(model):
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d | BatchNorm3d):
            layer.eval()


TOOLS = {
    "update_bn": recalibrate,
    "Lightning, all frozen": lambda model: BaseFinetuning.freeze(model, train_bn=False),
    "Lightning, norms trained": lambda model: BaseFinetuning.freeze(model, train_bn=True),
    "convert_sync_batchnorm": SyncBatchNorm.convert_sync_batchnorm,
    "evaluation mode": freeze_by_type,
    "torch.func": torch.func.replace_all_batch_norm_modules_,
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("fused", [False, True])
def test_a_tool_does_to_our_norm_what_it_does_to_torchs(path, tool, fused):
    norm, conv = unsettle(nn.CapsuleBatchNorm(4, activation="relu")), nn.PTConv2d(4, 3, 2, 2)
    ours = nn.PreActivated(norm, conv) if fused else Sequential(norm, conv)
    theirs = Sequential(BatchNorm3d(4), ReLU(), copy.deepcopy(conv))
    theirs[0].load_state_dict(norm.bn.state_dict())
    for model in (ours, theirs):
        TOOLS[tool](model)
        model.to(path)
    for training in (True, True, False):
        capsules = 3 + torch.randn(6, 4, 3, 5, 5, dtype=path)
        outputs = [(model if training else model.eval())(capsules) for model in (ours, theirs)]
        assert_near(*outputs, 1e-5)
    torch.testing.assert_close(norm.bn.state_dict(), theirs[0].state_dict())
    assert [weight.requires_grad for weight in ours.parameters()] == [
        weight.requires_grad for weight in theirs.parameters()
    ]


@pytest.mark.parametrize("name", ["pt_resnet110", "resnet110", "pt_small"])
@pytest.mark.parametrize("convert", [SyncBatchNorm.convert_sync_batchnorm, freeze_batch_norm_2d])
def test_replaced_norms_keep_their_activations_and_shortcuts(name, convert):
    model, images = capsnets.create_model(name, **SMALL[name]), torch.randn(8, 3, 32, 32)
    model(images)
    converted = convert(copy.deepcopy(model))
    assert not [layer for layer in converted.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    assert_near(converted.eval()(images), model.eval()(images), 1e-5)


def test_a_state_dict_without_the_inner_norm_loads():
    """It is that of format 1, and of torch's own norms."""
    theirs, ours = Sequential(unsettle(BatchNorm3d(4))).eval(), Sequential(nn.CapsuleBatchNorm(4)).eval()
    ours.load_state_dict({name: tensor for name, tensor in theirs.state_dict().items() if "num_batches" not in name})
    capsules = torch.randn(2, 4, 3, 2, 2)
    torch.testing.assert_close(ours(capsules), theirs(capsules))


def test_a_norm_in_training_mode_takes_function_transforms():
    norm, capsules = nn.CapsuleBatchNorm(3), torch.randn(5, 3, 4, requires_grad=True)
    (expected,) = torch.autograd.grad(norm(capsules).pow(3).sum(), capsules)
    torch.testing.assert_close(torch.func.grad(lambda inputs: norm(inputs).pow(3).sum())(capsules), expected)


def test_a_subclass_of_a_batch_norm_is_synchronized_with_its_activation(monkeypatch):
    """The other process has the second half of the batch."""
    maps, norm, whole = torch.randn(8, 3, 4, 4), BatchNormAct2d(3), BatchNormAct2d(3)
    other = maps[4:].double().transpose(0, 1).flatten(1)
    sums = torch.stack([other.pow(power).sum(1) for power in range(3)])
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda total: total.add_(sums))
    synchronize_norms(norm)
    torch.testing.assert_close((norm(maps[:4]), norm.running_var), (whole(maps)[:4], whole.running_var))
