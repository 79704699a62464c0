import copy
import os
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

import capsnets
from capsnets.data.readers import reader
from capsnets.models import registry as model_registry
from capsnets.ops import use_kernels
from capsnets.ops.cpu import host
from capsnets.tasks import registry as task_registry
from tests.files import stripes, write_idx

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# The `path` fixture only sets a switch, so examples can share it.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--lanes", type=int, choices=(8, 16), help="The CPU kernels' vector width, if not this CPU's.")


def pytest_configure(config):
    host.REGISTER_LANES = config.getoption("lanes") or host.REGISTER_LANES


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAPSNETS_DATA", str(tmp_path / "downloads"))


@pytest.fixture(autouse=True)
def _offline(request, monkeypatch):
    """Unless the test is marked `network`, a run that chooses its own model finds no pretrained weights."""

    def refuse(_backbone):
        raise OSError("the test is offline")

    if not request.node.get_closest_marker("network"):
        monkeypatch.setattr("capsnets.training.setup.model_choice.download_pretrained", refuse)


@pytest.fixture(params=["kernels", "definition", "float64"])
def path(request):
    """Runs a test on each path, and gives the dtype to run it in."""
    with use_kernels(request.param != "definition"):
        yield torch.float64 if request.param == "float64" else torch.float32


@pytest.fixture
def gpu(monkeypatch):
    """The device of the Triton kernels. Without a GPU, the CPU stands in for one through Triton's interpreter."""
    if torch.cuda.is_available():
        return "cuda"
    monkeypatch.setattr("capsnets.ops.dispatch.GPU_TYPE", "cpu")
    return "cpu"


@pytest.fixture(scope="session")
def stripes_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stripes")
    write_idx(folder, "train", *stripes(150, seed=0))
    write_idx(folder, "t10k", *stripes(30, seed=1))
    return folder


@pytest.fixture(scope="session")
def tiny(stripes_folder):
    """Settings that train in a moment."""
    options = {"channels": [8], "widths": [[4, 4]], "class_dim": 4}
    return {"data": str(stripes_folder), "options": options, "epochs": 4, "batch_size": 16, "progress": False}


@pytest.fixture(scope="session")
def run(tiny, tmp_path_factory):
    return capsnets.train(**tiny, out=tmp_path_factory.mktemp("run"))


@pytest.fixture
def shared_out(monkeypatch):
    """Kernels divide even small inputs among the threads, as they do large ones."""
    monkeypatch.setattr("capsnets.ops.cpu.threads._MIN_SHARE", 1)


@pytest.fixture
def registries(tmp_path, monkeypatch):
    """Whatever the test registers or imports from its folder is forgotten afterwards."""
    monkeypatch.setattr(model_registry, "_MODELS", dict(model_registry._MODELS))
    monkeypatch.setattr(task_registry, "_TASKS", dict(task_registry._TASKS))
    monkeypatch.setattr(reader, "_FORMATS", copy.deepcopy(reader._FORMATS))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec and str(tmp_path) in f"{spec.origin} {spec.submodule_search_locations}":
            del sys.modules[name]
