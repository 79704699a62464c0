"""The model zoo. Importing a family registers its models."""

from capsnets.models import (  # noqa: F401
    ar_capsnet,
    capsnet,
    capsule_head,
    deepcaps,
    deeplab,
    densenet,
    efficient_capsnet,
    em_capsnet,
    gcaps,
    inverted,
    mixcaps,
    pt_capsnet,
    resnet,
    sovnet,
    sr_capsnet,
    unet,
    wide_resnet,
    yolo,
)
from capsnets.models.classifier import ClassCapsules, Classifier
from capsnets.models.detector import Detector
from capsnets.models.network import Network, Problem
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
