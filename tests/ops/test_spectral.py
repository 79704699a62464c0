import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from capsnets.nn import ScalarConv2d
from capsnets.ops.pt import spectral
from capsnets.ops.taps import Window
from tests.agreement import assert_agrees, layouts


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=30)
@given(size=pairs(9, 14), kernel_size=pairs(1, 9), stride=pairs(1, 3), padding=pairs(0, 4), layout=layouts)
def test_spectra_give_the_convolution(monkeypatch, size, kernel_size, stride, padding, layout):
    def exact(layer, capsules):
        return torch.conv2d(capsules.squeeze(2), layer.weight, None, stride, padding).unsqueeze(2)

    monkeypatch.setattr(spectral, "is_faster", lambda *_: True)
    assert_agrees(ScalarConv2d(3, 5, kernel_size, stride, padding), exact, [(2, 3, 1, *size)], torch.float32, layout)


@pytest.mark.parametrize(
    ("batch", "channels", "side", "expected"),
    [(128, 256, 20, True), (1, 256, 20, False), (128, 1, 20, False), (128, 256, 224, False)],
)
def test_only_wide_layers_on_small_maps_and_large_batches_take_them(batch, channels, side, expected):
    window = Window(side, kernel_size=9, stride=2, padding=0, dilation=1)
    assert spectral.is_faster(batch, channels, 256, window, window) == expected
