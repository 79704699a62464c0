"""Choosing the samples of a data set that a trained model is evaluated on."""

import numpy as np

from capsnets.data.records import Records
from capsnets.data.source import Source
from capsnets.data.splitting.samples import UNREADABLE, find_units, fingerprint, fingerprints_of, with_their_units
from capsnets.data.splitting.training_record import TrainingRecord


def choose_files(source: Source, split: str | None) -> str:
    """Return the source's split that holds the samples of `split`: by default test, or the only one."""
    if split is None and len(source.splits) == 1:
        return next(iter(source.splits))
    files = next((name for name in (split or "test", "train") if name in source.splits), None)
    if files is None:
        raise ValueError(f"{source.location} has no {split} files. Ask for the split {' or '.join(source.splits)}.")
    return files


def choose_rows(
    source: Source, files: str, split: str | None, record: TrainingRecord, is_training_location: bool
) -> tuple[np.ndarray, list[str]]:
    """Return the rows to evaluate, and notes. Only the split "train" has any that the model was trained on.

    Args:
        files: the source's split that the rows index, from `choose_files`.
        split: the split that the user asked for, if any.
        record: the images that the model has seen.
        is_training_location: the source lies where the model's training data did.
    """
    records = source.splits[files]
    fingerprints = fingerprints_of(records)
    is_readable = fingerprints != UNREADABLE
    if split == "train":
        is_trained = np.isin(fingerprints, record.trained)
        return np.flatnonzero(is_trained if is_trained.any() else is_readable), []
    if files == "train":
        recorded = record.validated if split == "validation" else record.held_out
        # Among the model's own files, one that it does not know may be a training image that was edited.
        has_most = len(recorded) and np.isin(recorded, fingerprints).mean() > 0.5
        if has_most or is_training_location or split:
            return _recorded_rows(source, np.isin(fingerprints, recorded), split or "test", record)
    return _unseen_rows(source, files, record.trained if files == "validation" == split else record.seen)


def _recorded_rows(
    source: Source, is_recorded: np.ndarray, split: str, record: TrainingRecord
) -> tuple[np.ndarray, list[str]]:
    fingerprints = fingerprints_of(source.splits["train"])
    if not is_recorded.any():
        if np.isin(fingerprints, record.trained).any():
            raise ValueError(
                f"{source.location} has no {split} files, and no images that the model held out for that. "
                "Give other data, or ask for the split train. A cross-validation has its out-of-fold scores in "
                "metrics.json."
            )
        raise ValueError(
            f"{source.location} has no {split} files, and is not the data that the model was trained on. "
            f"Ask for the split {' or '.join(source.splits)}."
        )
    new = (~np.isin(fingerprints, np.concatenate([*record, [UNREADABLE]]))).sum()
    note = (
        f"This is the model's training data, so only its {split} split counts. "
        f"To measure the {new:,} images that are new or changed, give them alone."
    )
    notes = [note] if new else []
    # Groups that the run did not know of may join its held-out images to those that it has seen.
    is_seen = np.isin(fingerprints, record.trained if split == "validation" else record.seen)
    is_leaked = with_their_units(is_seen, find_units(source.splits["train"])) & is_recorded
    if is_leaked.sum() == is_recorded.sum():
        raise ValueError(
            f"Every {split} image of {source.location} is in a group that the model has seen in training. "
            "Train again with these groups."
        )
    if is_leaked.any():
        notes.append(f"Left out {is_leaked.sum():,} {split} images whose group the model has seen in training.")
    return np.flatnonzero(is_recorded & ~is_leaked), notes


def _unseen_rows(source: Source, files: str, seen: np.ndarray) -> tuple[np.ndarray, list[str]]:
    records = source.splits[files]
    fingerprints = fingerprints_of(records)
    is_seen = np.isin(fingerprints, seen)
    for split, others in source.splits.items():
        if split != files:
            is_seen |= _in_seen_groups(records, others, seen)
    is_seen = with_their_units(is_seen, find_units(records))
    rows = np.flatnonzero(~is_seen & (fingerprints != UNREADABLE))
    if not len(rows):
        raise ValueError(
            f"The model has seen all of these images of {source.location} in training. "
            "To count them, give --include-trained."
        )
    note = f"Left out {is_seen.sum():,} images that the model, or their group, has seen in training."
    return rows, [f"{note} --include-trained counts them."] if is_seen.any() else []


def _in_seen_groups(records: Records, others: Records, seen: np.ndarray) -> np.ndarray:
    """Return bool `[count]`: whether each of `records` is in a group with a seen image among `others`."""
    in_seen_group = np.zeros(len(records.labels), bool)
    for column in records.groups.keys() & others.groups.keys():
        groups = records.groups[column]
        other_groups = others.groups[column]
        rows = np.flatnonzero(np.isin(other_groups, groups) & (other_groups != ""))
        is_seen = np.isin(np.array([fingerprint(others.images[row]) for row in rows.tolist()], np.int64), seen)
        in_seen_group |= np.isin(groups, other_groups[rows[is_seen]])
    return in_seen_group
