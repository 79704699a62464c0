"""From the labels in a source's files to class indices."""

import numpy as np
import torch
from torch import Tensor

from capsnets.data.annotations import find_class_indices
from capsnets.data.files.names import name_key, plain_number
from capsnets.data.readers.multilabel.tags import Tags, check_tags_are_separated
from capsnets.data.records import Records
from capsnets.data.source import Source
from capsnets.utils.text import some_of


def find_classes(source: Source) -> tuple[str, ...]:
    """Return the classes that the files name, or else the training split's distinct labels, sorted."""
    train = source.splits["train"]
    if isinstance(train.annotations, Tags):
        check_tags_are_separated(source.splits.values())
        classes, are_names = train.annotations.classes, True
    elif train.annotations:
        return train.annotations.classes
    else:
        classes = _class_names(source, train) or tuple(str(label) for label in np.unique(train.labels))
        are_names = train.labels.dtype.kind == "U"
    if len(classes) < 2:
        found = f"the one class {classes[0]!r}" if classes else "no class"
        raise ValueError(f"{source.location} has {found}, but training takes at least two.")
    # In a column of names, "Cat" beside "cat" or "01" beside "1" is more often a slip than a class.
    spellings = [plain_number(name_key(name)) if are_names else name for name in classes]
    first_seen: dict[str, str] = {}
    for name, spelling in zip(classes, spellings, strict=True):
        if spelling in first_seen:
            raise ValueError(
                f"{source.location} has the classes {first_seen[spelling]!r} and {name!r}. "
                "Give one class one spelling, and two classes different names."
            )
        first_seen[spelling] = name
    return classes


def index_labels(source: Source, split: str, classes: tuple[str, ...]) -> Tensor:
    """Return each label's index in `classes`, as int64 `[count]`.

    Names match in any letter case. Integers without names are indices already, unless the classes are numbers too.
    """
    records = source.splits[split]
    values, inverse = np.unique(records.labels, return_inverse=True)
    names = _class_names(source, records)
    if names is None and values.dtype.kind != "U" and not all(name.lstrip("-").isdigit() for name in classes):
        names = classes
    if names and not 0 <= values[0] <= values[-1] < len(names):
        raise ValueError(
            f"The {split} split of {source.location} has labels from {values[0]} to {values[-1]}, "
            f"but its {len(names)} classes take 0 to {len(names) - 1}."
        )
    value_names = [names[value] if names else str(value) for value in values]
    indices = find_class_indices(value_names, classes)
    if unknown := [name for name, index in zip(value_names, indices, strict=True) if index is None]:
        raise ValueError(
            f"The {split} split of {source.location} has the class {unknown[0]!r}, which is not among "
            f"the training classes: {some_of(classes, 20)}."
        )
    return torch.tensor(indices)[torch.from_numpy(inverse)]


def _class_names(source: Source, records: Records) -> tuple[str, ...] | None:
    """Return what the integer labels stand for. A list with a line too many, such as a title, would shift them all."""
    if records.labels.dtype.kind == "U" or records.names is None:
        return None
    if records.names_file:
        numbered = [split.labels for split in source.splits.values() if split.labels.dtype.kind != "U"]
        highest = max(int(labels.max()) for labels in numbered)
        if len(records.names) != highest + 1:
            raise ValueError(
                f"{records.names_file} lists {len(records.names)} names, but the labels run up to {highest}. "
                "It needs one name per line for each label from 0, and no title."
            )
    return records.names
