"""The answers need no private name of torch or Numba, and no kernel that can be built."""

import ast
import copy
import importlib
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad

import capsnets
from capsnets import nn
from capsnets.deploy.fused_inference import Inference
from capsnets.ops import _compat, dispatch, use_kernels
from capsnets.ops.cpu import jit
from capsnets.studies.costs import peak_megabytes
from capsnets.training.optim.averaging import ModelEma
from capsnets.training.optim.muon import Muon
from tests.agreement import assert_near, uneven

SOURCE = Path(capsnets.__file__).parent


def network():
    """Every primitive that has a kernel."""
    layers = torch.nn.Sequential(
        nn.PTConv2d(3, 4, 6, 4, 3, padding=1),
        nn.PreActivated(nn.CapsuleBatchNorm(6, activation="relu"), nn.PTConv2d(6, 4, 4, 4)),
        nn.CapsuleBatchNorm(4, activation="relu"),
        nn.PoseNorm(4),
        nn.MixConv2d(4, 4, 4, 4, 3, input_size=4),
        nn.Squash(),
        nn.DynamicLinear(16, 4, 6, 4, iterations=2),
        nn.MixLinear(6, 4, 4, 4),
    )
    return uneven(layers), torch.randn(5, 3, 4, 4, 4)


def assert_step_is_exact(layers, capsules, run=None):
    exact = copy.deepcopy(layers).double()
    outputs, expected = (layers if run is None else run)(capsules), exact(capsules.double())
    for scores in (outputs, expected):
        scores.sin().sum().backward()
    assert_near(outputs, expected, 1e-4)
    for (name, weight), exact_weight in zip(layers.named_parameters(), exact.parameters(), strict=True):
        assert_near(weight.grad, exact_weight.grad, 1e-3, name)
    for (name, buffer), exact_buffer in zip(layers.named_buffers(), exact.buffers(), strict=True):
        assert_near(buffer, exact_buffer, 1e-5, name)


def private_names():
    """All that `_compat` looks up, as it loads and later."""
    asked, resolve = [], pkgutil.resolve_name
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pkgutil, "resolve_name", lambda name: asked.append(name) or resolve(name))
        importlib.reload(_compat)
        _compat.watch_tensors(print)
        _compat.llvm_lock()
    importlib.reload(_compat)
    return asked


@pytest.fixture(params=private_names())
def without_a_private_name(request, monkeypatch):
    """Torch needs most of them itself, so they are hidden from the one module that may look for them."""
    resolve = pkgutil.resolve_name

    def resolve_others(name):
        return resolve(name + "_is_gone" if name == request.param else name)

    with monkeypatch.context() as patch:
        patch.setattr(pkgutil, "resolve_name", resolve_others)
        importlib.reload(_compat)
    monkeypatch.setattr(jit, "llvm_lock", _compat.llvm_lock)
    yield
    importlib.reload(_compat)


@pytest.mark.usefixtures("without_a_private_name")
def test_the_answers_hold_without_each_private_name():
    layers, capsules = network()
    assert_step_is_exact(layers, capsules)
    assert dispatch.can_use_kernel(capsules)
    jit.Kernel().compile().run(1)

    block, tangent = layers[:3].eval(), torch.randn_like(capsules)
    expected = block(capsules)
    torch.testing.assert_close(torch.vmap(block)(capsules[:, None])[:, 0], expected)
    torch.testing.assert_close(torch.vmap(lambda scale: scale * block(capsules))(torch.ones(1))[0], expected)
    with forward_ad.dual_level():
        pushed = forward_ad.unpack_dual(block(forward_ad.make_dual(capsules, tangent))).tangent
    torch.testing.assert_close(pushed, torch.autograd.functional.jvp(block, capsules, tangent)[1], atol=1e-4, rtol=1e-4)
    with torch.profiler.profile() as profile:
        block(capsules)
    assert "capsnets::preactivated_pt" in {event.name for event in profile.events()}
    with block[1].norm.register_forward_hook(lambda _layer, _inputs, output: 0 * output):
        assert not block[1](block[0](capsules)).any()

    weight = torch.nn.Parameter(torch.eye(3))
    weight.grad = torch.eye(3)
    average = ModelEma(torch.nn.ParameterList([weight]), 0.75)
    Muon([{"params": [weight]}], lr=0.1, momentum=0.9, weight_decay=1.0).step()
    average.update(10**6)
    assert weight[0, 0].item() == pytest.approx(0.9 - 0.1, abs=0.035)  # Muon's singular values end from 0.68 to 1.14
    torch.testing.assert_close(average.state_dict()["0"], 0.75 * torch.eye(3) + 0.25 * weight)


@pytest.mark.slow
@pytest.mark.parametrize(
    "without_a_private_name",
    [name for name in private_names() if re.search("exporting|tracing|transforms|level|keys|forward_hooks", name)],
    indirect=True,
)
def test_compile_and_export_hold_without_each(without_a_private_name):
    layers, capsules = network()
    block = layers[:3]
    torch.compiler.reset()
    assert_step_is_exact(block, capsules, torch.compile(block, fullgraph=True, backend="aot_eager"))
    exported = torch.export.export(block.eval(), (capsules,))
    assert not [node for node in exported.graph.nodes if "capsnets" in str(node.target)]
    torch.testing.assert_close(exported.module()(capsules), block(capsules))


def test_memory_is_measured_without_the_dispatch_mode(monkeypatch):
    model = capsnets.create_model("pt_resnet110", depth=14)
    expected = peak_megabytes(model, 16)
    monkeypatch.setattr(_compat, "_find", lambda name: None)
    assert peak_megabytes(model, 16) == pytest.approx(expected, rel=0.1)


def test_no_other_module_uses_a_private_name_of_a_library():
    """A name that starts with an underscore must be one that the package defines, or a method of named tuples."""
    trees = {path: ast.parse(path.read_text("utf-8")) for path in SOURCE.rglob("*.py") if path.name != "_compat.py"}
    nodes = [(path.name, node) for path, tree in trees.items() for node in ast.walk(tree)]
    defined = {"_asdict", "_fields", "_make", "_replace"}
    defined |= {node.name for _, node in nodes if isinstance(node, ast.FunctionDef)}
    defined |= {node.id for _, node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    attributes = [(name, node) for name, node in nodes if isinstance(node, ast.Attribute)]
    defined |= {
        node.attr for _, node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }
    used = [(name, node.attr) for name, node in attributes if re.match("_[^_]", node.attr) and node.attr not in defined]
    imports = [(name, ast.unparse(node)) for name, node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    used += [(name, line) for name, line in imports if re.search(r"[. ]_|numba\.core", line) and "capsnets" not in line]
    assert used == []


@pytest.fixture
def break_kernels(monkeypatch):
    """Call it with how many more kernels may run. Those after that fail as they would in the compiler."""
    monkeypatch.setattr(dispatch, "_can_build", {"cpu": True, "gpu": True})
    importlib.import_module("capsnets.ops.cpu.machine")

    def start(working=0):
        launch, calls = jit.launch, list(range(working))

        def launch_some(*arguments):
            with dispatch.building():
                calls.pop()
            launch(*arguments)

        for module in ("jit", "machine"):
            monkeypatch.setattr(f"capsnets.ops.cpu.{module}.launch", launch_some)

    return start


@pytest.mark.parametrize("working", range(27))
def test_any_kernel_of_a_step_may_fail_to_build(break_kernels, working):
    """A norm's statistics must still move just once, and the graph that was recorded so far must still serve."""
    break_kernels(working)
    with pytest.warns(RuntimeWarning, match="could not build its CPU kernels") as said:
        assert_step_is_exact(*network())
    assert len(said) == 1


def test_a_frozen_layer_gives_way_too(break_kernels):
    layers, capsules = network()
    expected = layers.eval()(capsules)
    break_kernels()
    with pytest.warns(RuntimeWarning, match="could not build"):
        torch.testing.assert_close(Inference(layers)(capsules), expected, atol=1e-4, rtol=1e-4)


def test_a_triton_kernel_gives_way_too(gpu, break_kernels, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr("capsnets.ops.mix.gpu._backward", None)
    layer, children = nn.MixLinear(6, 4, 4, 4).to(gpu), torch.randn(2, 6, 4, device=gpu)
    with use_kernels(gpu=True), pytest.warns(RuntimeWarning, match="could not build its GPU kernels"):
        assert_step_is_exact(layer, children)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["NUMBA_DISABLE_JIT", "no Numba", "NUMBA_DISABLE_JIT and torch.compile"])
def test_without_a_working_numba(how):
    script = f"""
import sys, torch
if {how == "no Numba"}:
    sys.modules["numba"] = None
from capsnets import nn
torch.set_num_threads(2)
layers = torch.nn.Sequential(nn.PTConv2d(4, 4, 8, 4, 3), nn.CapsuleBatchNorm(8, activation="relu"), nn.Squash())
run = torch.compile(layers, fullgraph=True, backend="aot_eager") if {"compile" in how} else layers
capsules = torch.randn(16, 4, 4, 16, 16)
for _ in range(2):
    (outputs := run(capsules)).sum().backward()
torch.testing.assert_close(outputs.double(), layers.double()(capsules.double()), atol=1e-4, rtol=1e-4)
"""
    variables = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONWARNINGS": "always"}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("could not build its CPU kernels")) == (0, 1), done.stderr
