"""Dividing samples into folds for cross-validation. As in `holdout`, a unit of copies and groups is never parted."""

import numpy as np

from capsnets.data.source import Source
from capsnets.data.splitting.holdout import divide_training_rows, min_by_unit, rank_by_rarity
from capsnets.data.splitting.samples import find_units, fingerprints_of, with_their_units
from capsnets.data.splitting.training_record import TrainingRecord

_NO_FOLD = -1


def divide_into_folds(
    source: Source, rows: np.ndarray, folds: int, holdout: float, earlier: TrainingRecord, classes: tuple[str, ...]
) -> list[dict[str, np.ndarray]]:
    """Return, for each fold, the rows of the training files for "train", "test" and any "validation".

    The folds depend on no seed, name or order of files, so two runs on the same data have the same ones.

    Args:
        rows: those of the training files that take part.
        holdout: the fraction of each fold's training part that is its validation split.
        earlier: what the weights that the run starts from have seen. Those units are in no fold's test split.
        classes: what the labels index, for messages. Empty if the labels only stratify, as beside masks.
    """
    records = source.splits["train"]
    fingerprints = fingerprints_of(records)
    records = records._replace(fingerprints=fingerprints)
    units = find_units(records)
    is_unseen = ~with_their_units(np.isin(fingerprints, earlier.seen), units)[rows]
    tested = rows[is_unseen]
    _check_counts(source, records.labels[tested], units[tested], folds, classes, is_unseen.all())
    fold_of = np.full(len(rows), _NO_FOLD)
    fold_of[is_unseen] = assign_folds(records.labels[tested], units[tested], fingerprints[tested], folds)
    # With a test split in the source, only the validation split is drawn. Each fold has a draw of its own.
    with_test = source._replace(splits={"train": records, "test": records})
    return [
        divide_training_rows(with_test, holdout, earlier, rows[fold_of != fold], draw=fold + 1)
        | {"test": rows[fold_of == fold]}
        for fold in range(folds)
    ]


def assign_folds(labels: np.ndarray, units: np.ndarray, keys: np.ndarray, folds: int) -> np.ndarray:
    """Return each sample's fold `[count]`, given its label, its unit and a key that orders units of one size.

    Each unit in turn, the largest first, joins the fold that has the least share of its classes. That is the rule of
    scikit-learn's `StratifiedGroupKFold`, whose time and memory grow with the units times the classes.
    """
    _, units, sizes = np.unique(units, return_inverse=True, return_counts=True)
    labels = rank_by_rarity(labels)
    totals = np.bincount(labels)
    labels_by_unit = np.split(labels[units.argsort(kind="stable")], sizes.cumsum()[:-1])
    counts = np.zeros((len(totals), folds), np.int64)
    fold_sizes = np.zeros(folds, np.int64)
    fold_of = np.empty(len(sizes), np.int64)
    for unit in np.lexsort((min_by_unit(keys, units), min_by_unit(labels, units), -sizes)):
        members = np.sort(labels_by_unit[unit])
        costs = (counts[members] / totals[members, None] ** 2).sum(0)
        fold = fold_of[unit] = np.lexsort((fold_sizes, costs))[0]
        np.add.at(counts[:, fold], members, 1)
        fold_sizes[fold] += len(members)
    return fold_of[units]


def _check_counts(
    source: Source, labels: np.ndarray, units: np.ndarray, folds: int, classes: tuple[str, ...], are_all: bool
) -> None:
    """Every fold needs a unit, and a unit of every class. `are_all` says that none was left out for being seen."""
    columns = " and ".join(source.splits["train"].groups)
    kind = f"groups of {columns}" if columns else "distinct images"
    advice = ", or give --group-column none if those are no groups" if columns else ""
    if not are_all:
        kind += " that the weights or the teacher have not seen"
        advice = ", or start from a model that was trained on other images"
    count, where = len(np.unique(units)), source.location
    if count >= folds and classes:
        present, counts = np.unique(np.unique(np.stack([labels, units]), axis=1)[0], return_counts=True)
        count, where = int(counts.min()), f"The class {classes[present[counts.argmin()]]!r} of {where}"
        advice = f", or merge or remove that class{advice}"
    if count < folds:
        first = f"Use at most {count} folds" if count > 1 else "Add more"
        raise ValueError(f"{where} has too few {kind} for {folds} folds: {count:,}. {first}{advice}.")
