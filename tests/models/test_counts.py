"""Parameter and MAC counts of the paper's networks. They round to its Tables 3-5, but for PT-ResNet's Fashion MACs."""

import pytest

import capsnets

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
    ],
)
def test_variants(name, form, parameters):
    assert sum(weight.numel() for weight in capsnets.create_model(name, **form).parameters()) == parameters
