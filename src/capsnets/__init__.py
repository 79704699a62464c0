"""Capsule networks for PyTorch. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from capsnets import nn, ops
    from capsnets.deploy.exporting import export
    from capsnets.deploy.predict import predict
    from capsnets.deploy.weights import load
    from capsnets.explaining import explain
    from capsnets.explaining.saliency import saliency
    from capsnets.models import create_model, list_models
    from capsnets.models.tools.capsulize import capsulize
    from capsnets.models.tools.routing import trace_routing
    from capsnets.models.tools.summary import summary
    from capsnets.studies import study
    from capsnets.studies.comparison import compare
    from capsnets.training.evaluation import evaluate
    from capsnets.training.run import train

__version__ = "0.1.0"
__all__ = [
    "capsulize",
    "compare",
    "create_model",
    "evaluate",
    "explain",
    "export",
    "list_models",
    "load",
    "nn",
    "ops",
    "predict",
    "saliency",
    "study",
    "summary",
    "trace_routing",
    "train",
]

_MODULE_OF = {
    "capsulize": "models.tools.capsulize",
    "compare": "studies.comparison",
    "create_model": "models",
    "evaluate": "training.evaluation",
    "explain": "explaining",
    "export": "deploy.exporting",
    "list_models": "models",
    "load": "deploy.weights",
    "predict": "deploy.predict",
    "saliency": "explaining.saliency",
    "study": "studies",
    "summary": "models.tools.summary",
    "trace_routing": "models.tools.routing",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(import_module(f"capsnets.{_MODULE_OF[name]}"), name)
    if name in ("data", "models", "nn", "ops", "tasks"):
        return import_module(f"capsnets.{name}")
    raise AttributeError(f"module 'capsnets' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
