"""Dividing samples into splits, so that a model is never evaluated on what it was trained on.

A unit is a set of samples that must stay in one split: an image, its copies, and the rest of its groups.
"""

from typing import NamedTuple

import numpy as np

from capsnets.data.source import Source
from capsnets.data.splitting.groups import check_groups
from capsnets.data.splitting.samples import UNREADABLE, find_units, fingerprints_of, with_their_units
from capsnets.data.splitting.training_record import TrainingRecord

_NOTHING_SEEN = TrainingRecord()
_EVALUATED_SPLITS = ("test", "validation")
_SHUFFLE = 0x13C6EF372FE  # It is even, so the keys get an odd factor, which permutes them as it overflows.


class Part(NamedTuple):
    """Where a split's samples lie."""

    files: str
    """The split of the source that `rows` index."""
    rows: np.ndarray


class Division(NamedTuple):
    """The samples of each split, and notes for the user."""

    parts: dict[str, Part]
    notes: list[str]


def with_test_split(source: Source) -> Source:
    """Beside a training split alone, a validation split is the test split, and so never chooses an epoch."""
    if source.splits.keys() != {"train", "validation"}:
        return source
    note = "There is no test split, so the validation files are tested on, and have no say in training."
    splits = {"train": source.splits["train"], "test": source.splits["validation"]}
    return source._replace(splits=splits, notes=[*source.notes, note])


def divide(source: Source, holdout: float, earlier: TrainingRecord = _NOTHING_SEEN) -> Division:
    """Return each split's samples.

    A split that the files lack is `holdout` of each training class, or is left out at 0.

    Args:
        earlier: what the weights that the run starts from have seen, which is kept out of validation and test.
    """
    check_groups(source.location, source.splits)
    parts = {}
    notes = []
    evaluated = np.empty(0, np.int64)
    for split in (*_EVALUATED_SPLITS, "train"):
        if split not in source.splits:
            continue
        fingerprints = fingerprints_of(source.splits[split])
        is_kept = fingerprints != UNREADABLE
        is_copy = np.isin(fingerprints, evaluated)
        if is_copy.any():
            others = "test" if split == "validation" else "test or validation"
            notes.append(f"{is_copy.sum():,} {split} images are copies of {others} images, and are left out.")
        is_kept &= ~is_copy
        if split != "train" and len(excluded := _excluded_fingerprints(earlier, split)):
            is_seen = with_their_units(np.isin(fingerprints, excluded), find_units(source.splits[split])) & is_kept
            if is_seen.any():
                notes.append(f"{is_seen.sum():,} {split} images are left out, since the weights have seen them.")
            is_kept &= ~is_seen
            if is_seen.any() and not is_kept.any():
                continue
        if not is_kept.any():
            raise ValueError(f"The {split} split of {source.location} has no image left. {' '.join(notes)}".strip())
        parts[split] = Part(split, np.flatnonzero(is_kept))
        evaluated = np.concatenate([evaluated, fingerprints[is_kept]])
    train_fingerprints = fingerprints_of(source.splits["train"])[parts["train"].rows]
    if copies := len(train_fingerprints) - len(np.unique(train_fingerprints)):
        notes.append(f"{copies:,} of the training files are copies of others, and stay in one split with them.")
    drawn = divide_training_rows(source, holdout, earlier, parts["train"].rows)
    parts |= {split: Part("train", rows) for split, rows in drawn.items()}
    if lost := [split for split in _EVALUATED_SPLITS if split not in parts and (holdout or split in source.splits)]:
        notes.append(f"There is no {' or '.join(lost)} split, since the weights have seen every image for one.")
    return Division(parts, notes)


def divide_training_rows(
    source: Source,
    holdout: float,
    earlier: TrainingRecord = _NOTHING_SEEN,
    rows: np.ndarray | None = None,
    draw: int = 0,
) -> dict[str, np.ndarray]:
    """Return the training files' `rows`, by default all, for "train" and for each split that the files lack.

    Whole units are drawn, in the order of their fingerprints. So the draw depends on no seed, name or order of files,
    and a new image moves hardly any other. Each number `draw` gives another order.
    """
    train = source.splits["train"]
    rows = np.arange(len(train.labels)) if rows is None else rows
    missing = [split for split in _EVALUATED_SPLITS if split not in source.splits and holdout]
    if not missing:
        return {"train": rows}
    all_fingerprints = fingerprints_of(train)
    all_units = find_units(train._replace(fingerprints=all_fingerprints))
    _, units, sizes = np.unique(all_units[rows], return_inverse=True, return_counts=True)
    keys = min_by_unit(all_fingerprints[rows], units) * (1 + draw * _SHUFFLE)
    strata = min_by_unit(rank_by_rarity(train.labels[rows]), units)  # A unit counts for its rarest class.
    order = np.lexsort((keys, strata))
    by_stratum = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)

    parts = {}
    is_free = np.ones(len(sizes), bool)
    for index, split in enumerate(missing):
        is_excluded = np.zeros(len(sizes), bool)
        is_excluded[units] = with_their_units(
            np.isin(all_fingerprints, _excluded_fingerprints(earlier, split)), all_units
        )[rows]
        is_drawn = np.zeros(len(sizes), bool)
        for stratum in by_stratum:
            share = max(1, round(holdout * sizes[stratum].sum()))
            free = stratum[is_free[stratum]]
            # One unit is left for each of the splits that are still to come.
            max_units = min(max(1, len(free) - len(missing) + index), len(free) - 1)
            is_drawn[_draw(free[~is_excluded[free]], sizes, share)[:max_units]] = True
        if is_drawn.any():
            parts[split] = rows[is_drawn[units]]
            is_free &= ~is_drawn
        elif not is_excluded.any():
            raise _too_few_images(source, split)
    return parts | {"train": rows[is_free[units]]}


def _excluded_fingerprints(earlier: TrainingRecord, split: str) -> np.ndarray:
    """Return the images that must stay out of `split`, since the starting weights have seen them."""
    return earlier.seen if split == "test" else earlier.trained


def min_by_unit(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return the least of the int64 `values` in each unit. The units are numbered from 0."""
    least = np.full(units.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(least, units, values)
    return least


def rank_by_rarity(labels: np.ndarray) -> np.ndarray:
    """Return each label's class as a number, from 0 for the rarest."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return counts.argsort(kind="stable").argsort()[classes]


def _draw(units: np.ndarray, sizes: np.ndarray, share: int) -> np.ndarray:
    """Return the first units that hold `share` samples together, skipping any that is far larger than most."""
    if len(units) and sizes[units].max() > share:
        units = units[sizes[units] <= max(2 * share, np.median(sizes[units]))]
    return units[: np.searchsorted(sizes[units].cumsum(), share) + 1]


def _too_few_images(source: Source, split: str) -> ValueError:
    if columns := " and ".join(source.splits["train"].groups):
        reason = f"use 3 or more of {columns} per class, or give --group-column none if those are no groups"
    else:
        reason = "use 3 or more per class that are not copies of one another"
    return ValueError(f"{source.location} has too few images to hold out a {split} split: {reason}.")
