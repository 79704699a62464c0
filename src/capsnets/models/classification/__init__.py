"""The classifiers. Importing a file registers its models."""

from capsnets.models.classification import (  # noqa: F401
    ar_capsnet,
    capsnet,
    capsule_head,
    deepcaps,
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
    wide_resnet,
)
