"""The recorded step. Without a GPU, a recorder of operators stands in for the graph."""

from functools import partial
from itertools import count

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import capsnets
from benchmarks import gpu_agreement, routing
from capsnets.training.engine import graphs
from tests.agreement import assert_near

gpu_timing = pytest.importorskip("benchmarks.gpu_timing", reason="needs Triton")


class Recording(TorchDispatchMode):
    """Stands in for a CUDA graph: it replays the operators with their Python numbers, on the same outside tensors."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "a value was read back to the host"
        result = operator(*args, **kwargs or {})
        self.calls.append((operator, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, result in self.calls:
            if operator.namespace != "profiler" and not operator.is_view:
                for old, new in zip(*map(tree_leaves, (result, operator(*args, **kwargs))), strict=True):
                    if torch.is_tensor(old):
                        old.data.copy_(new)


@pytest.fixture
def recordings(gpu, monkeypatch):
    made, real_capture = [], graphs.capture

    def capture(step, arguments):
        made.append(step)
        if gpu == "cuda":
            return real_capture(step, arguments)
        with Recording() as recording:
            result = step(*arguments)
        replays = count()  # a real capture runs nothing, so this one's run counts as the first replay
        return lambda: (recording.replay() if next(replays) else None, result)[1]

    monkeypatch.setattr(graphs, "capture", capture)
    if gpu == "cpu":
        monkeypatch.setattr("capsnets.training.engine.graphs.warm_up", lambda step, arguments: step(*arguments))
    return made


@pytest.mark.parametrize("settings", [{"loss": "spread"}, {"optimizer": "muon_adam", "learning_rate": 0.01}], ids=str)
@pytest.mark.slow
def test_a_replayed_step_trains_as_an_eager_one_does(tiny, recordings, settings):
    settings = tiny | settings | {"epochs": 2, "options": tiny["options"] | {"activation": "swish"}, "image_size": 4}
    replayed, eager = (capsnets.train(**settings, gpu_kernels=wanted, precision="float32") for wanted in (True, False))
    assert len(recordings) == 1
    assert [record.train_loss for record in replayed.history] == pytest.approx(
        [record.train_loss for record in eager.history], rel=1e-3
    )
    for name, weight in replayed.predictor.model.state_dict().items():
        assert_near(weight, eager.predictor.model.state_dict()[name], 2e-3, name)


@pytest.mark.slow
def test_the_parts_of_gpu_check_run(gpu, recordings, monkeypatch):
    timed = []
    monkeypatch.setattr(gpu_timing, "milliseconds", lambda work, device: timed.append(work) or (work(), 2.0)[1])
    for model in gpu_agreement.GRAPHED:
        assert gpu_agreement.graph_error(model, gpu) < gpu_agreement.GRAPH_TOLERANCE
    assert len([row for row in gpu_timing.time_kernels(gpu, batch=1, side=8) if row["floor, ms"] > 0]) == 9
    row = gpu_timing.time_routing(routing.Case(partial(capsnets.nn.DynamicLinear, 4, 2, 16, 8), 2), gpu)
    assert row["capsnets, MB kept"] < row["peers' formulation, MB kept"]
    for contender in list(gpu_timing.CONTENDERS)[:-1]:
        widths = [2] if contender == "CNN twin" else [[2, 2]]
        gpu_timing.time_step("pt_resnet110", contender, 2, gpu, depth=4, widths=widths)
        first, *_, last = (timed[-1]().item() for _ in range(3))
        assert last < first, f"what is timed for {contender} is no training step"
