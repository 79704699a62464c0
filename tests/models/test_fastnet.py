"""pt_fastnet's first layer, and the ways in which a network can start."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import capsnets
from capsnets import nn
from capsnets.models.classification.fastnet import Whiten


def test_the_first_layer_is_the_standardized_cosine_transform_of_each_patch():
    images = torch.randn(5, 1, 4, 3)
    patches = F.unfold(images, 2).transpose(1, 2).reshape(-1, 2, 2).numpy()
    spectra = torch.tensor(np.stack([cv2.dct(np.ascontiguousarray(patch)) for patch in patches])).flatten(1)
    expected = (spectra - spectra.mean(0)) / (spectra.var(0, correction=0) + 5e-4).sqrt()
    parts = Whiten(1, stride=1)(images).permute(0, 2, 3, 1).reshape(-1, 4, 2)
    torch.testing.assert_close(parts, torch.stack([expected, -expected], dim=2).relu())


def test_grey_images_stored_as_color_give_no_noise():
    outputs = Whiten(3, stride=1)(torch.randn(4, 1, 8, 8).expand(-1, 3, -1, -1))
    assert outputs[:, :8].std() > 0.5
    assert outputs[:, 8:].abs().max() < 1e-4


@pytest.mark.parametrize(("in_dim", "out_dim", "window"), [(4, 4, 1), (2, 4, 1), (4, 4, 3)])
def test_an_identity_start_predicts_about_the_pose_itself(in_dim, out_dim, window):
    layer = nn.PTConv2d(200, in_dim, 1, out_dim, prediction_kernel_size=window, init="identity")
    expected = torch.zeros(in_dim, out_dim, window**2)
    expected[:, :, window**2 // 2] = torch.eye(in_dim).repeat(1, out_dim // in_dim)
    torch.testing.assert_close(layer.prediction_weight.mean(0), expected, atol=0.05, rtol=0)


def test_an_identity_start_copies_the_first_capsules():
    capsules = torch.randn(4, 6, 2, 5, 5)
    outputs = nn.PTConv2d(6, 2, 9, 2, 3, padding=1, init="identity")(capsules)
    assert (outputs[:, :6] - capsules).std() < 0.3
    assert outputs[:, 6:].std() > 0.3


@pytest.mark.parametrize("name", ["pt_resnet110", "resnet110"])
def test_a_small_branch_scale_starts_each_block_as_its_shortcut(name):
    block = capsnets.create_model(name, depth=14, branch_scale=1e-6).features[2][1]
    inputs = torch.rand(2, 8, 4, 6, 6) if name.startswith("pt_") else torch.rand(2, 16, 6, 6)
    torch.testing.assert_close(block(inputs), inputs, atol=1e-4, rtol=0)
