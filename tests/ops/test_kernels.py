"""The CPU kernels as parts of PyTorch: when they run, and that nothing around them breaks."""

import copy
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numba
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import capsnets
from capsnets.nn import CapsuleBatchNorm, PreActivated, PTConv2d
from capsnets.ops import use_kernels
from capsnets.ops.cpu import machine, memory, program, threads
from capsnets.ops.pt import winograd
from tests import oracles
from tests.agreement import GradientPenalty, assert_agrees, assert_near, layouts, unsettle


class Block(torch.nn.Module):
    """Uses every kernel."""

    def __init__(self, capsules=6, dim=3):
        super().__init__()
        self.first = PTConv2d(capsules, dim, capsules, dim, 3, padding=1)
        self.second = PreActivated(unsettle(CapsuleBatchNorm(capsules, activation="relu")), copy.deepcopy(self.first))
        self.norm = unsettle(CapsuleBatchNorm(capsules, activation="relu"))

    def forward(self, capsules):
        return self.norm(self.second(self.first(capsules)), capsules)


def call(layer, *inputs):
    return layer(*inputs)


def kernels_used(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return {event.name.removeprefix("capsnets::") for event in profile.events() if event.name.startswith("capsnets::")}


def test_kernels_run_by_default_and_can_be_switched_off():
    def step():
        Block()(torch.randn(2, 6, 3, 4, 4)).sum().backward()

    operators = {"predict_and_tune", "preactivated_pt", "normalize"}
    with use_kernels(False):
        assert kernels_used(step) == set()
    assert kernels_used(step) == {"moments", *operators, *(f"{name}_backward" for name in operators)}


@pytest.fixture(params=[1, 2])
def thread_count(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("thread_count")
@pytest.mark.parametrize(
    ("widths", "window", "batch", "size"),
    [
        ((8, 4, 8, 4), (3, 1, 1), 3, (97, 61)),
        ((18, 8, 6, 3), (3, 2, 1), 1, (75, 90)),
        ((5, 2, 24, 4), (3, 1, 6, 6), 2, (120, 33)),
        ((16, 4, 16, 4), (1, 3, 0), 1, (100, 50)),
        ((16, 4, 7, 2), (2, 5, 30), 1, (64, 64)),
        ((16, 8, 16, 8), (3, 1, 1), 37, (4, 4)),
        ((40, 1, 8, 8), (5, 2, 2), 5, (31, 40)),
        ((16, 4, 16, 4), (3, 1, 1), 2, (101, 64)),
    ],
)
def test_work_cut_into_bands_and_chunks_equals_the_definition(widths, window, batch, size, monkeypatch):
    def poisoned(allocate):
        return lambda *shape: allocate(*shape).fill_(torch.nan)

    for module in ("cpu.machine", "pt.cpu", "pt.winograd", "batch_norm.cpu"):
        monkeypatch.setattr(f"capsnets.ops.{module}.allocate", poisoned(memory.allocate))
    for module in ("pt.cpu", "batch_norm.cpu"):
        monkeypatch.setattr(f"capsnets.ops.{module}.allocate_map", poisoned(memory.allocate_map))
    conv = PTConv2d(*widths, *window)
    norm = unsettle(CapsuleBatchNorm(widths[0], activation="relu"))
    for layer in (conv, PreActivated(norm, conv)):
        assert_agrees(layer, call, [(batch, *widths[:2], *size)], torch.float32)


@settings(max_examples=25)
@given(
    st.tuples(st.sampled_from([6, 8, 19, 32]), st.integers(1, 3), st.sampled_from([7, 16, 21, 24]), st.integers(1, 3)),
    st.tuples(st.integers(0, 3), st.integers(0, 3)),
    st.tuples(st.sampled_from([7, 8, 11, 12]), st.sampled_from([8, 12])),
    st.integers(17, 21),
    layouts,
)
def test_winograd_tiles_follow_the_equations(widths, padding, output_size, batch, layout):
    size = [side + 2 - 2 * pad for side, pad in zip(output_size, padding, strict=True)]
    layer = PTConv2d(*widths, 3, padding=padding)
    with (
        mock.patch.object(winograd, "restore_gradient", wraps=winograd.restore_gradient) as used,
        mock.patch("capsnets.ops.pt.cpu.count_workers", return_value=2),
    ):
        assert_agrees(layer, oracles.pt_conv2d, [(batch, *widths[:2], *size)], torch.float32, layout)
    assert used.called


def test_evaluation_and_training_calls_may_share_a_backward_pass():
    ours, capsules = Block(), torch.randn(2, 6, 3, 4, 4)
    frozen, learning = copy.deepcopy(ours).double().eval(), copy.deepcopy(ours).double()
    (ours.eval()(capsules) + ours.train()(capsules)).sum().backward()
    (frozen(capsules.double()) + learning(capsules.double())).sum().backward()
    expected = frozen.first.tuning_weight.grad + learning.first.tuning_weight.grad
    assert_near(ours.first.tuning_weight.grad, expected, 1e-4)


def test_kernels_compile_where_nothing_can_be_cached(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])

    @threads.kernel
    def fill(worker, workers, arguments):
        numba.carray(threads.as_pointer(arguments[0]), workers, np.int64)[worker] = 7

    filled = np.zeros(1, np.int64)
    threads.launch(fill.address, 1, [filled.ctypes.data])
    assert filled.tolist() == [7]


def test_programs_stay_inside_their_buffers(monkeypatch):
    """A stray read may leave the results right, so the addresses are checked themselves."""
    run, checked = program.Executable.run, []

    def check(executable, **arrays):
        sizes = [
            executable.workers * executable.scratch_size,
            machine._ZERO_VECTOR.numel(),
            *(arrays[name].numel() for name in executable.names),
        ]
        steps = executable.buffer_steps.numpy()
        for start, stop, image in executable.tasks.numpy():
            for instruction in executable.instructions.numpy()[start:stop, program.routines.BUFFERS :]:
                routine = program.routines.ROUTINES[instruction[0, 0]]
                for column in range(1, 5):
                    buffer, loops = instruction[0, column], instruction[2:, [0, column]]
                    if hasattr(routine, "matrix"):
                        loops[0, 0] = np.shape(routine.matrix)[min(column - 1, 1)]
                    spans = np.maximum(loops[:, 0] - 1, 0) * loops[:, 1]
                    lanes = 1 if column == 3 and not getattr(routine, "left_has_lanes", True) else routine.lanes
                    first = instruction[1, column] + steps[buffer] @ (image, 0) // 4
                    last_worker = steps[buffer, 1] * (executable.workers - 1) // 4
                    assert first + spans[spans < 0].sum() >= 0
                    assert first + last_worker + spans[spans > 0].sum() + lanes <= sizes[buffer]
        checked.append(executable)
        run(executable, **arrays)

    monkeypatch.setattr(program.Executable, "run", check)
    for capsules, side, stride in [
        (3, 5, 1),
        (8, 90, 1),
        (13, 70, 2),
        (64, 1, 1),
        (24, 7, 3),
        (17, 43, 1),
        (16, 32, 1),
    ]:
        layers = torch.nn.Sequential(Block(capsules), PTConv2d(capsules, 3, 5, 1, 2, stride, 2), PTConv2d(5, 1, 3, 2))
        layers(torch.randn(3, capsules, 3, side, side, requires_grad=True)).sum().backward()
    assert len(checked) == 7 * 8


def loss_curve(model, kernels, before_step=lambda images, labels: None):
    generator = torch.Generator().manual_seed(0)
    batches = [
        (torch.randn(16, 3, 16, 16, generator=generator), torch.randint(10, (16,), generator=generator)) for _ in "ab"
    ]
    optimizer, curve = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), []
    for images, labels in batches * 12:
        before_step(images, labels)
        with use_kernels(kernels):
            loss = F.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        curve.append(loss.item())
    assert curve[-2] < curve[0] - 0.05
    return curve


def test_a_smooth_model_trains_the_same_with_and_without_kernels():
    model = capsnets.create_model("pt_resnet110", depth=8)
    for layer in model.modules():
        if isinstance(layer, CapsuleBatchNorm):
            layer.activation = "swish"
    assert loss_curve(copy.deepcopy(model), kernels=True) == pytest.approx(loss_curve(model, kernels=False), rel=1e-5)


def test_a_relu_model_trains_the_same_with_and_without_kernels():
    """Once rounding tips one ReLU, any two float32 runs drift by some 3e-4. At equal weights they must not."""
    model, at_equal_weights = capsnets.create_model("pt_resnet110", depth=8), []
    independent = loss_curve(copy.deepcopy(model), kernels=False)

    def ask_the_definition(images, labels):
        with use_kernels(False):
            at_equal_weights.append(F.cross_entropy(copy.deepcopy(model)(images), labels).item())

    curve = loss_curve(model, kernels=True, before_step=ask_the_definition)
    assert curve == pytest.approx(at_equal_weights, rel=2e-6)
    assert curve == pytest.approx(independent, rel=1e-3)


def test_operators_follow_torch_library_rules():
    def leaf(*shape):
        return torch.randn(shape, requires_grad=True)

    capsules, norm = leaf(2, 3, 4, 5, 6), (leaf(3), leaf(3), torch.randn(3), torch.rand(3) + 1, False, 1e-5)
    layer = (leaf(3, 4, 2), leaf(2, 7, 3, 3, 3), [2, 1], [1, 1], [1, 2])
    operators = torch.ops.capsnets
    for operator, operands in (
        (operators.predict_and_tune, (capsules, *layer)),
        (operators.predict_and_tune, (leaf(2, 3, 2, 5, 6), None, *layer[1:])),
        (operators.moments, (capsules.detach(),)),
        (operators.normalize, (None, capsules, *norm, "hardswish")),
        (operators.normalize, (leaf(2, 3, 4, 5, 6), capsules, *norm, "relu")),
        (operators.preactivated_pt, (capsules, *norm, *layer)),
    ):
        assert set(torch.library.opcheck(operator, operands).values()) == {"SUCCESS"}


@pytest.mark.parametrize("training", [True, False])
def test_gradients_can_be_differentiated_again(training):
    assert_agrees(GradientPenalty(Block()).train(training), call, [(2, 6, 3, 4, 4)], torch.float32)


def test_function_transforms_and_forward_mode():
    block, capsules = Block().eval(), torch.randn(3, 6, 3, 4, 4)
    tangent = torch.randn_like(capsules)
    torch.testing.assert_close(torch.vmap(block)(capsules[:, None])[:, 0], block(capsules))
    with torch.autograd.forward_ad.dual_level():
        dual = block(torch.autograd.forward_ad.make_dual(capsules, tangent))
        pushed = torch.autograd.forward_ad.unpack_dual(dual).tangent
    torch.testing.assert_close(pushed, torch.autograd.functional.jvp(block, capsules, tangent)[1])


def test_compile_captures_one_graph():
    block = Block()
    exact = copy.deepcopy(block).double()
    capsules = torch.randn(2, 6, 3, 4, 4)
    torch.compile(block, fullgraph=True, backend="aot_eager")(capsules).square().sum().backward()
    exact(capsules.double()).square().sum().backward()
    assert_near(block.first.tuning_weight.grad, exact.first.tuning_weight.grad, 1e-4)
    assert_near(block.norm.running_var, exact.norm.running_var, 1e-5)


def test_exported_graphs_hold_no_kernels():
    block, capsules = Block().eval(), torch.randn(2, 6, 3, 4, 4)
    exported = torch.export.export(block, (capsules,))
    assert not [node for node in exported.graph.nodes if "capsnets" in str(node.target)]
    torch.testing.assert_close(exported.module()(capsules), block(capsules))


def test_threads_may_call_at_once():
    block, batches = Block().eval(), torch.randn(16, 8, 6, 3, 16, 16)
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(block, batches), map(block, batches)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_kernels_run_in_forked_data_loaders():
    block, capsules = Block().eval().requires_grad_(False), torch.randn(8, 6, 3, 32, 32)
    expected = block(capsules)
    loader = torch.utils.data.DataLoader(
        [capsules], None, collate_fn=block, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    torch.testing.assert_close(next(iter(loader)), expected)


@pytest.mark.slow
def test_imports_are_light_and_torchs_thread_count_is_kept():
    script = """
import sys, capsnets
assert "torch" not in sys.modules
import torch
layer = capsnets.nn.PTConv2d(4, 4, 4, 4)
capsnets.create_model("pt_small")
assert not {"numba", "cv2", "pyarrow", "rich", "capsnets.training"} & set(sys.modules)
torch.set_num_threads(3)
layer(torch.randn(64, 4, 4, 32, 32))  # enough work for the threads to start
print(torch.get_num_threads())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "3\n"


def test_a_saved_tensor_of_another_dtype_is_refused():
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.bfloat16, lambda saved: saved):
        outputs = Block()(torch.randn(2, 6, 3, 4, 4))
    with pytest.raises(TypeError, match="take float32"):
        outputs.sum().backward()
