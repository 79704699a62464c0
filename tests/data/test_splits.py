import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsnets.data.holdout import divide_training_rows
from capsnets.data.preprocessing import Preprocessing
from capsnets.data.records import Records
from capsnets.data.source import Source


def source_with(labels):
    return Source("memory", None, {"train": Records(np.zeros((len(labels), 2, 2, 1), np.uint8), labels)})


@given(st.lists(st.integers(3, 200), min_size=2, max_size=6), st.floats(0.01, 0.3))
def test_held_out_splits_are_disjoint_stratified_and_fixed(counts, holdout):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    parts = divide_training_rows(source_with(labels), holdout)
    assert sorted(torch.cat(list(parts.values())).tolist()) == list(range(len(labels)))
    for split in ("validation", "test"):
        assert np.abs(np.bincount(labels[parts[split].numpy()]) - holdout * np.array(counts)).max() <= 1
    assert set(labels[parts["train"].numpy()]) == set(range(len(counts)))
    assert torch.equal(divide_training_rows(source_with(labels), holdout)["test"], parts["test"])


def test_too_few_images_are_refused():
    with pytest.raises(ValueError, match="too few images to hold out a validation split"):
        divide_training_rows(source_with(np.array([0, 0, 1, 1])), 0.1)


def test_normalised_training_images_are_standard():
    images = (torch.rand(50, 3, 4, 5) * torch.tensor([255, 40, 0])[:, None, None]).to(torch.uint8)
    normalised = Preprocessing.fit(images.split(20)).normalise(images)
    torch.testing.assert_close(normalised.mean((0, 2, 3)), torch.zeros(3))
    torch.testing.assert_close(normalised.std((0, 2, 3), correction=0), torch.tensor([1.0, 1.0, 0.0]))
