"""What other devices refuse, checked without them."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import capsnets
from capsnets.deploy.devices import choose_device
from capsnets.ops import products
from capsnets.ops.pooling import mean_by_products
from capsnets.training.optim.muon import Muon
from capsnets.training.optim.soap import Soap
from tests.agreement import assert_near
from tests.forms import DENSE_MODELS, FORMS, SMALL

aten = torch.ops.aten
every_form = pytest.mark.parametrize(("name", "options"), FORMS + [(name, {}) for name in DENSE_MODELS], ids=str)


class Calls(TorchDispatchMode):
    """Keeps the operators, with their operands' shapes, for which `is_wanted(operator, *operands)` holds."""

    def __init__(self, is_wanted):
        super().__init__()
        self.is_wanted, self.found = is_wanted, []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if self.is_wanted(operator, *args):
            self.found.append((operator, [value.shape for value in tree_leaves(args) if torch.is_tensor(value)]))
        return operator(*args, **kwargs or {})


def is_outer_product(operator, *operands):
    """The condition on which torch gives a product on CUDA to Triton."""
    return operator is aten.bmm.default and operands[0].shape[2] == 1


@every_form
@pytest.mark.slow
def test_no_product_on_a_gpu_needs_a_compiler(gpu, name, options):
    model = capsnets.create_model(name, 3, 1, 32, **SMALL[name] | options).to(gpu)
    stacks = [{"params": [weight for weight in model.parameters() if weight.ndim > 2], "stacked": True}]
    with Calls(is_outer_product) as calls:
        for batch, training in ((2, True), (1, False)):
            model.train(training)(torch.randn(batch, 1, 32, 32, device=gpu)).sum().backward()
        Muon(stacks, 0.1, 0.9, 0.0).step()
        Soap(stacks, 0.1, 0.9, 0.0).step()
    assert calls.found == []


@settings(max_examples=30)
@given(st.tuples(*[st.integers(1, 3)] * 5))
def test_the_products_are_torchs(gpu, sizes):
    batch, rows, first, second, columns = sizes
    left = torch.randn(rows, batch, first, second, device=gpu, requires_grad=True)
    right = torch.randn(batch, second, columns, first, device=gpu, requires_grad=True)
    expected = torch.einsum("rbfs,bscf->cbr", left, right)
    with Calls(is_outer_product) as calls:
        actual = products.einsum("rbfs,bscf->cbr", left, right)
        by_matmul = products.matmul(left.transpose(0, 1).flatten(2), right.permute(0, 3, 1, 2).flatten(1, 2))
        (actual.sum() + by_matmul.sum()).backward()
    assert calls.found == []
    assert_near(actual, expected, 1e-5)
    assert_near(by_matmul.permute(2, 0, 1), expected, 1e-5)


def mps_refuses(operator, *operands):
    if operator is aten._adaptive_avg_pool2d.default:
        return any(side % cells for side, cells in zip(operands[0].shape[2:], operands[1], strict=True))
    return any(torch.is_tensor(value) and value.is_meta and value.dtype == torch.float64 for value in operands)


@every_form
def test_a_device_like_mps_gets_no_float64_and_no_uneven_pool(name, options):
    """The meta device stands in for one that is neither the CPU nor CUDA."""
    model = capsnets.create_model(name, 3, 3, (70, 100), **SMALL[name] | options).to("meta")
    with Calls(mps_refuses) as calls:
        model(torch.empty(2, 3, 70, 100, device="meta"))
    assert calls.found == []


@given(st.tuples(*[st.integers(1, 12)] * 4))
def test_pooling_by_products_is_torchs(sizes):
    planes = torch.randn(2, 3, *sizes[:2])
    torch.testing.assert_close(mean_by_products(planes, *sizes[2:]), F.adaptive_avg_pool2d(planes, sizes[2:]))


def test_soap_takes_its_float64_on_the_cpu():
    class OnMps(torch.Tensor):
        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def double(self):
            raise TypeError("mps has no float64")

    weight = torch.ones(3, 2).as_subclass(OnMps)
    weight.grad = torch.eye(3, 2).as_subclass(OnMps)
    Soap([{"params": [weight]}], 0.5, 0.9, 0.0).step()
    torch.testing.assert_close(weight.cpu(), 1 - torch.eye(3, 2) / 2)


@pytest.mark.parametrize(
    ("built_for", "chip", "runs"),
    [
        ("sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120", (6, 1), False),
        ("sm_75 sm_80 sm_86 sm_90 sm_100 sm_120", (7, 0), False),
        ("sm_75 sm_80 sm_86 sm_90", (8, 9), True),
        ("sm_75 sm_80 sm_86 sm_90", (12, 0), False),
        ("sm_80 sm_90 compute_90", (12, 0), True),
        ("sm_90a compute_90a", (12, 0), False),
        ("sm_100f", (10, 3), True),
        ("gfx90a gfx1100", (11, 0), True),
    ],
)
def test_a_gpu_is_chosen_only_if_torch_has_code_for_it(built_for, chip, runs, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", built_for.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: chip)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Card")
    if runs:
        assert choose_device("auto").type == choose_device("cuda:0").type == "cuda"
    else:
        with pytest.warns(RuntimeWarning, match="no code for the Card.*the CPU is used"):
            assert choose_device("auto").type == "cpu"
        with pytest.raises(ValueError, match=f"compute capability is {chip[0]}.{chip[1]}"):
            choose_device("cuda")
