"""The model zoo. Importing a family registers its models."""

from capsnets.models import classification, detection, segmentation  # noqa: F401
from capsnets.models.base.classifier import ClassCapsules, Classifier
from capsnets.models.base.detector import Detector
from capsnets.models.base.network import Network, Problem
from capsnets.models.registry import create_model, list_models, model_info, register

__all__ = [
    "ClassCapsules",
    "Classifier",
    "Detector",
    "Network",
    "Problem",
    "create_model",
    "list_models",
    "model_info",
    "register",
]
