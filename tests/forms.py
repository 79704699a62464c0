"""The forms in which every registered model is tested."""

from collections import defaultdict

import capsnets

# Shallow and narrow forms, for the tests that do not need the full network.
SMALL = defaultdict(dict) | {
    "pt_small": {"channels": [8, 8], "widths": [[4, 4]]},
    "pt_capsnet": {"stem_channels": 8, "widths": [[4, 4], [4, 4], [4, 8]]},
    "pt_resnet110": {"depth": 14},
    "resnet110": {"depth": 14},
    "pt_wrn28": {"depth": 16, "widths": [[6, 3], [6, 4], [10, 4]]},
    "wrn28": {"depth": 16, "widths": [8, 12, 16]},
    "pt_densenet100": {"depth": 16, "growth": 3},
    "densenet100": {"depth": 16, "growth": 4},
    "resnet34": {"width": 4},
    "mixcaps_simple": {"width": 8, "capsules": 4},
    "mixcaps_resnet": {"width": 8, "capsules": 4},
    "mixcaps_hybrid": {"width": 8, "capsules": 4},
    "inverted_simple": {"width": 8, "capsules": 4},
    "inverted_resnet": {"width": 8, "capsules": 4},
    "capsnet": {"width": 8, "capsules": 4},
    "em_capsnet": {"width": 8, "capsules": [4, 4, 4]},
    "sr_capsnet": {"width": 8, "capsules": 4},
    "deepcaps": {"side": 16, "width": 8, "widths": [[4, 4], [4, 4], [4, 4]], "class_dim": 8},
    "ar_capsnet": {"width": 8, "capsules": 4, "primary_dim": 4, "dim": 4, "depth": 2, "dropout": 0.0},
    "gcaps": {"widths": [4, 6]},
    "sovnet": {"side": 15, "width": 2, "capsules": 2, "dim": 4, "primary_depth": 1, "windows": [[3, 2, 0]]},
    "efficient_capsnet": {"width": 4, "capsules": 4},
    "capsule_head": {"backbone": "test_convnext", "capsules": 4, "dim": 4},
    "pt_unet": {"widths": [[4, 4], [6, 8], [8, 8]]},
    "unet": {"widths": [8, 12, 16]},
    "pt_deeplabv3plus": {"backbone": "test_resnet", "width": 0.2},
    "deeplabv3plus": {"backbone": "test_resnet", "width": 0.1},
    "pt_yolo": {"width": 0.125, "depth": 0.3},
    "yolo": {"width": 0.125, "depth": 0.3},
}
DENSE_MODELS = capsnets.list_models("segmentation") + capsnets.list_models("detection")
FORMS = [(name, {}) for name in capsnets.list_models("classification")] + [
    ("pt_resnet110", {"head": "strided"}),
    ("pt_densenet100", {"pooling": "mean", "dim": 2}),
    ("pt_small", {"activation": "squash", "logits": "lengths", "tune_first": True}),
    ("mixcaps_simple", {"paths": "vector"}),
    ("inverted_simple", {"routing": "sequential", "hidden_capsules": 4}),
    ("capsnet", {"backbone": "simple", "padded": True, "leaky": True, "bias": True}),
    ("em_capsnet", {"backbone": "resnet"}),
    ("sr_capsnet", {"backbone": "simple", "depth": 1}),
    ("efficient_capsnet", {"form": "norb"}),
]
