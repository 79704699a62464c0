import pytest
import torch
import torch.nn.functional as F

from capsnets import nn
from tests.agreement import assert_agrees, unsettle


def two_convolutions(layer, capsules):
    convolve, places = (F.conv1d, 1) if capsules.ndim == 4 else (F.conv3d, 3)
    prediction, tuning, *biases = layer.weights
    first_bias, second_bias = (0 if bias is None else bias.view(*bias.shape, *[1] * places) for bias in biases)

    def predict(poses):
        return torch.einsum("bcn...,cnm->bcm...", poses, prediction[..., 0]) + first_bias

    def tune(poses):
        window, filters = (layer.stride, layer.padding, layer.dilation), tuning.unflatten(3, layer.kernel_size)
        components = [convolve(poses[:, :, m], weight, None, *window) for m, weight in enumerate(filters)]
        return torch.stack(components, 2) + second_bias

    return predict(tune(capsules)) if layer.tune_first else tune(predict(capsules))


@pytest.mark.parametrize("options", [{}, {"bias": True}, {"bias": True, "tune_first": True}], ids=str)
@pytest.mark.parametrize(
    ("kind", "window", "size"),
    [
        (nn.PTConv1d, (5, 2, 3, 2), (17,)),
        (nn.PTConv3d, (3, 1, 1), (4, 5, 6)),
        (nn.PTConv3d, ((2, 3, 1), (2, 1, 2), (2, 0, 1), (3, 1, 1)), (6, 4, 5)),
    ],
)
def test_signals_and_volumes(path, kind, window, size, options):
    assert_agrees(kind(5, 3, 4, 2, *window, **options), two_convolutions, [(2, 5, 3, *size)], path, "contiguous")


@pytest.mark.parametrize(("kind", "size"), [(nn.CapsuleBatchNorm1d, (7,)), (nn.CapsuleBatchNorm3d, (2, 3, 4))])
def test_their_norms(path, kind, size):
    def oracle(layer, capsules, shortcut):
        return (F.batch_norm(capsules, None, None, layer.weight, layer.bias, True) + shortcut).relu()

    assert_agrees(unsettle(kind(5, activation="relu")), oracle, [(2, 5, 3, *size)] * 2, path)
