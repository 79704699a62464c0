"""The model zoo, and what it takes to add to it."""

from capsnets.models.base.classifier import ClassCapsules, Classifier
from capsnets.models.base.detector import Detector
from capsnets.models.base.network import Network, Problem
from capsnets.models.base.segmenter import Segmenter
from capsnets.models.creation import ModelSource, create_model, resolve_model
from capsnets.models.info import ModelInfo
from capsnets.models.registry import list_models, model_info, register

# isort: split
# Last, so that a model's file can import the names above from here.
from capsnets.models import classification as classification
from capsnets.models import detection as detection
from capsnets.models import segmentation as segmentation

__all__ = [
    "ClassCapsules",
    "Classifier",
    "Detector",
    "ModelInfo",
    "ModelSource",
    "Network",
    "Problem",
    "Segmenter",
    "create_model",
    "list_models",
    "model_info",
    "register",
    "resolve_model",
]
