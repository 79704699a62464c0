"""Parameter and MAC counts. They round to the papers' tables, but for PT-ResNet's Fashion MACs."""

from types import SimpleNamespace

import pytest
import torch

import capsnets
from capsnets.tasks import get_task
from capsnets.training.setup.recipes import apply_recipe
from capsnets.utils.modules import count_parameters

CIFAR100 = {"num_classes": 100}
FASHION = {"in_channels": 1, "image_size": 28}


@pytest.mark.parametrize(
    ("name", "form", "parameters", "macs", "paper_macs"),
    [
        ("pt_resnet110", {}, 1_121_196, 221_466_912, 225_703_200),
        ("pt_resnet110", {**CIFAR100, "head": "strided"}, 1_158_444, 221_553_712, 225_788_976),
        ("pt_resnet110", FASHION, 1_120_612, 169_102_816, 172_346_224),
        ("pt_wrn28", {}, 19_211_014, 3_498_746_688, 3_507_495_744),
        ("pt_wrn28", CIFAR100, 19_225_414, 3_498_761_088, 3_507_510_144),
        ("pt_wrn28", FASHION, 19_210_434, 2_678_273_888, 2_684_972_384),
        ("pt_densenet100", {}, 727_107, 249_548_463, 262_378_287),
        ("pt_densenet100", {**CIFAR100, "growth": 4, "dim": 6, "pooling": "mean"}, 655_282, 243_922_740, 261_029_172),
        ("pt_densenet100", FASHION, 726_453, 190_548_327, 200_371_161),
        ("pt_capsnet", {}, 287_672, 53_854_468, 54_936_132),
        ("pt_small", FASHION, 518_424, 8_642_052, 8_688_196),
    ],
)
def test_capsule_networks(name, form, parameters, macs, paper_macs):
    total = capsnets.summary(name, batch_size=1, **form).total
    assert (total.parameters, total.macs, total.paper_macs) == (parameters, macs, paper_macs)


@pytest.mark.parametrize(
    ("name", "printed_parameters", "digits", "paper_macs"),
    [
        ("resnet110", 1_730_000, -4, 255_271_552),
        ("wrn28", 36_480_000, -4, 5_247_949_056),
        ("densenet100", 769_160, -1, 296_482_908),
    ],
)
def test_cnn_twins(name, printed_parameters, digits, paper_macs):
    total = capsnets.summary(name, batch_size=1).total
    assert (round(total.parameters, digits), total.paper_macs) == (printed_parameters, paper_macs)


@pytest.mark.parametrize(
    ("name", "form", "parameters"),
    [
        ("pt_resnet110", {"head": "mean"}, 1_121_052),
        ("pt_resnet110", CIFAR100, 1_122_636),
        ("pt_resnet110", {**FASHION, "head": "mean", "tune_first": True}, 1_111_368),
        ("pt_densenet100", CIFAR100, 742_497),
        ("pt_capsnet", FASHION, 287_096),
        ("pt_small", {**FASHION, "logits": "lengths"}, 518_164),
        ("pt_small", {**FASHION, "tune_first": True}, 155_892),
        ("pt_small", {**FASHION, "tune_first": True, "logits": "lengths"}, 154_132),
        ("mixcaps_hybrid", {"paths": "matrix"}, 311_045),
        ("mixcaps_hybrid", {**CIFAR100, "dim": 36, "paths": "matrix"}, 694_285),
        ("capsnet", {}, 7_992_576),
        ("capsnet", FASHION, 6_804_224),
        ("capsnet", {**FASHION, "decoder": "linear"}, 6_804_224 + 1_411_344),
    ],
)
def test_variants(name, form, parameters):
    assert sum(weight.numel() for weight in capsnets.create_model(name, **form).parameters()) == parameters


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("mixcaps_simple", (545_801, 1_074_761)),
        ("mixcaps_resnet", (1_813_321, 2_411_401)),
        ("inverted_simple", (561_297, 1_462_989)),
        ("inverted_resnet", (1_828_817, 2_799_629)),
    ],
)
def test_recipes_choose_the_papers_cifar_forms(name, recipe, counts):
    for classes, expected in zip((10, 100), counts, strict=True):
        config = apply_recipe(
            get_task("classification"),
            {"model": name, "recipe": recipe},
            SimpleNamespace(name=f"cifar{classes}", mirrors=True),
        )
        model = capsnets.create_model(name, classes, **config.options)
        assert sum(weight.numel() for weight in model.parameters()) == expected


@pytest.mark.parametrize(
    ("name", "form", "printed", "digits"),
    [
        ("mixcaps_hybrid", {}, 440_000, -4),
        ("mixcaps_hybrid", {**CIFAR100, "dim": 36}, 990_000, -4),
        ("resnet34", {}, 21_300_000, -5),
        ("capsnet", CIFAR100, 31_590_000, -4),
        ("capsnet", {"padded": True, "capsules": 64, "image_size": 24}, 22_500_000, -5),
        ("em_capsnet", {"num_classes": 5, "in_channels": 1, "width": 32}, 316_000, -3),
        ("em_capsnet", {"num_classes": 5, "in_channels": 1, "width": 64, "capsules": [8, 16, 16]}, 67_000, -3),
        ("em_capsnet", {"backbone": "simple"}, 450_000, -4),
        ("em_capsnet", {"backbone": "resnet"}, 1_710_000, -4),
        ("em_capsnet", {**CIFAR100, "backbone": "resnet"}, 1_760_000, -4),
        ("sr_capsnet", {"depth": 1}, 900_000, -5),
        ("sr_capsnet", {}, 3_200_000, -5),
    ],
)
def test_counts_that_are_known_only_rounded(name, form, printed, digits):
    assert round(sum(weight.numel() for weight in capsnets.create_model(name, **form).parameters()), digits) == printed


def test_mixcaps_table_vii():
    layers = capsnets.summary("mixcaps_simple", 100, batch_size=1, dim=36, width=128).layers
    assert [(layer.parameters, 2 * layer.macs) for layer in layers if layer.kind.startswith("Mix")] == [
        (564_544, 65_028_096),
        (60_248, 22_579_200),
        (298_712, 117_964_800),
    ]


@pytest.mark.parametrize(
    ("name", "options"), [("inverted_simple", {"iterations": 3}), ("em_capsnet", {"decoder": "transposed"})]
)
def test_a_summary_counts_every_parameter_once(name, options):
    total = capsnets.summary(name, batch_size=1, **options).total
    assert total.parameters == sum(weight.numel() for weight in capsnets.create_model(name, **options).parameters())
    assert total.output_shape == (1, 10)


@pytest.mark.parametrize(
    ("name", "form", "printed", "digits"),
    [
        ("deepcaps", {"decoder": "own"}, 13_400_000, -5),
        ("deepcaps", {"decoder": "own", "side": 32}, 8_500_000, -5),
        ("ar_capsnet", FASHION | {"depth": 1}, 4_483_328, 0),
        ("ar_capsnet", FASHION | {"depth": 1, "decoder": "own"}, 5_310_000, -4),
        ("ar_capsnet", {"decoder": "own"}, 9_570_000, -4),
        ("gcaps", FASHION, 310_000, -4),
        ("gcaps", FASHION | {"decoder": "own"}, 310_000 + 1_380_000, -4),
        ("sovnet", {"decoder": "own"}, 7_290_000, -4),
        ("efficient_capsnet", FASHION, 161_824, 0),
        ("efficient_capsnet", {"form": "norb", "num_classes": 5, "in_channels": 2, "image_size": 48}, 151_664, 0),
    ],
)
def test_the_other_capsule_systems(name, form, printed, digits):
    assert round(sum(weight.numel() for weight in capsnets.create_model(name, **form).parameters()), digits) == printed


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("capsnet", 2048 * 8 * 16),
        ("inverted_simple", 800 * 16),
        ("inverted_resnet", 800 * 16),
        ("deepcaps", (2560 * 8 + 1) * 32),
        ("ar_capsnet", 8 * (64 * 32 + 1) * 32 + 8 * 8 * 32 + 33 * 32),
        ("sovnet", 3 * (32 * 32 * 4 * 9 + 3 * 32)),
    ],
)
def test_the_weights_that_come_with_each_class(name, expected):
    with torch.device("meta"):
        few, many = (count_parameters(capsnets.create_model(name, classes)) for classes in (10, 12))
    assert many - few == 2 * expected
