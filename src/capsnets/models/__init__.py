"""The model zoo. Importing a family registers its models."""

from capsnets.models import densenet, pt_capsnet, resnet, wide_resnet  # noqa: F401
from capsnets.models.classifier import ClassCapsules, Classifier
from capsnets.models.registry import create_model, list_models, model_info

__all__ = ["ClassCapsules", "Classifier", "create_model", "list_models", "model_info"]
