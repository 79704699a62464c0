"""The model zoo. Importing a family registers its models."""

from capsnets.models import (  # noqa: F401
    capsnet,
    densenet,
    em_capsnet,
    inverted,
    mixcaps,
    pt_capsnet,
    resnet,
    sr_capsnet,
    wide_resnet,
)
from capsnets.models.classifier import ClassCapsules, Classifier
from capsnets.models.registry import create_model, list_models, model_info

__all__ = ["ClassCapsules", "Classifier", "create_model", "list_models", "model_info"]
