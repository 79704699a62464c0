"""No sample, copy of one or group of them is ever in two splits."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from capsnets.data.images.preprocessing import Preprocessing
from capsnets.data.records import Records
from capsnets.data.source import Source
from capsnets.data.splitting.holdout import divide, divide_training_rows
from capsnets.data.splitting.samples import find_units, fingerprint
from capsnets.data.splitting.training_record import TrainingRecord

# Each sample is a picture's number, a patient's and a lesion's, where 0 is none, and a label.
samples = st.lists(
    st.tuples(st.integers(0, 400), st.integers(0, 150), st.just(0) | st.integers(0, 150), st.integers(0, 2)),
    min_size=20,
    max_size=60,
)


def records(pictures, labels, **groups):
    images = np.array(pictures, ">u4").view(np.uint8).reshape(-1, 2, 2, 1)
    names = {column: np.array([str(group or "") for group in members]) for column, members in groups.items()}
    return Records(images, np.array(labels), groups=names)


def source_with(labels):
    return Source("memory", None, {"train": records(range(len(labels)), labels)})


def source_of(samples):
    pictures, patients, lesions, labels = zip(*samples, strict=True)
    return Source("memory", None, {"train": records(pictures, labels, patient=patients, lesion=lesions)})


def try_to_divide(source, *arguments):
    try:
        return divide(source, *arguments).parts
    except ValueError as error:
        assume(not any(reason in str(error) for reason in ("too few images", "no image left")))
        raise


@given(st.lists(st.integers(3, 200), min_size=2, max_size=6), st.floats(0.01, 0.3))
def test_held_out_splits_are_disjoint_and_stratified(counts, holdout):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    parts = divide_training_rows(source_with(labels), holdout)
    assert sorted(np.concatenate(list(parts.values()))) == list(range(len(labels)))
    for split in ("validation", "test"):
        assert np.abs(np.bincount(labels[parts[split]]) - holdout * np.array(counts)).max() <= 1
    assert set(labels[parts["train"]]) == set(range(len(counts)))


@given(samples, st.floats(0.05, 0.3))
def test_copies_and_groups_stay_whole(samples, holdout):
    parts = try_to_divide(source_of(samples), holdout)
    assert sorted(np.concatenate([part.rows for part in parts.values()])) == list(range(len(samples)))
    splits_of = {}
    for split, part in parts.items():
        for row in part.rows:
            for column, value in enumerate(samples[row][:3]):
                if value or column == 0:
                    splits_of.setdefault((column, value), set()).add(split)
    assert {len(splits) for splits in splits_of.values()} == {1}


@given(samples)
def test_units_are_the_connected_samples(samples):
    expected = [{row} for row in range(len(samples))]
    for row, sample in enumerate(samples):
        for other in range(row):
            if any(sample[n] == samples[other][n] and (sample[n] or n == 0) for n in range(3)):
                joined = expected[row] | expected[other]
                expected = [joined if index in joined else unit for index, unit in enumerate(expected)]
    assert find_units(source_of(samples).splits["train"]).tolist() == list(map(min, expected))


@given(samples, st.randoms())
def test_the_order_of_the_files_has_no_say(samples, random):
    shuffled = random.sample(samples, len(samples))
    drawn = [
        {
            split: sorted(ordering[row] for row in part.rows)
            for split, part in try_to_divide(source_of(ordering), 0.2).items()
        }
        for ordering in (samples, shuffled)
    ]
    assert drawn[0] == drawn[1]


@given(*[st.lists(st.integers(0, 60), min_size=5, max_size=30)] * 3)
def test_copies_leave_the_training_split_and_the_test_split_stays(train, validation, test):
    given = {"train": train, "validation": validation, "test": test}
    parts = try_to_divide(
        Source("memory", None, {name: records(values, [0] * len(values)) for name, values in given.items()}), 0.1
    )
    kept = {split: [given[split][row] for row in part.rows] for split, part in parts.items()}
    assert kept["test"] == test
    assert kept["validation"] == [picture for picture in validation if picture not in test]
    assert kept["train"] == [picture for picture in train if picture not in test + validation]


@given(st.lists(st.sets(st.integers(0, 150), min_size=40), min_size=2, max_size=4))
def test_no_run_in_a_line_of_fine_tunings_is_tested_on_what_one_has_seen(data_sets):
    record, trained, seen = TrainingRecord(), set(), set()
    for pictures in map(sorted, data_sets):
        pool = records(pictures, [picture % 2 for picture in pictures])
        parts = try_to_divide(Source("memory", None, {"train": pool}), 0.1, record)
        by_split = {split: {pictures[row] for row in part.rows} for split, part in parts.items()}
        assert by_split["test"].isdisjoint(seen)
        assert by_split["validation"].isdisjoint(trained)
        trained |= by_split["train"]
        seen |= by_split["train"] | by_split["validation"]
        found = (
            [fingerprint(pool.images[row]) for row in parts[split].rows] for split in ("train", "validation", "test")
        )
        record = record.after_run(*map(np.array, found))


def test_one_large_group_is_not_held_out():
    patients = [1] * 80 + list(range(2, 22))
    for first in range(0, 2000, 100):
        source = Source("memory", None, {"train": records(range(first, first + 100), [0] * 100, patient=patients)})
        assert set(divide_training_rows(source, 0.05)["train"]) >= set(range(80))


def test_too_few_images_are_refused():
    with pytest.raises(ValueError, match="too few images to hold out a validation split"):
        divide_training_rows(source_with(np.array([0, 0, 1, 1])), 0.1)


def test_a_fingerprint_is_of_the_pixels_alone_and_never_changes():
    grey = np.arange(12, dtype=np.uint8).reshape(3, 4, 1) * 20
    same = [grey, grey.repeat(3, 2), grey / 255, (grey / 255).astype(np.float32), grey.astype(np.int64)]
    assert {fingerprint(image) for image in same} == {-6515998885897365872}
    deep = grey * np.uint16(200)
    assert {fingerprint(deep.astype(dtype)) for dtype in ("u2", "i4", "f4", "f8")} == {4867097539974001977}
    tinted = grey.repeat(3, 2)
    tinted[0, 1, 2] += 1
    assert len({fingerprint(image) for image in (grey, grey.reshape(4, 3, 1), grey + 1, tinted, deep + 1, deep)}) == 6


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_normalized_training_images_are_standard(dtype):
    images = (torch.rand(50, 3, 4, 5) * torch.tensor([255, 40, 0])[:, None, None]).to(dtype)
    normalized = Preprocessing.fit(images.split(20)).normalize(images)
    torch.testing.assert_close(normalized.mean((0, 2, 3)), torch.zeros(3))
    torch.testing.assert_close(normalized.std((0, 2, 3), correction=0), torch.tensor([1.0, 1.0, 0.0]))
