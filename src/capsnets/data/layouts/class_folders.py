"""Telling which folders are classes and which are splits."""

from pathlib import Path

from capsnets.data.files.names import normalize_unicode
from capsnets.data.layouts.split_names import split_named, splits_mentioned
from capsnets.utils.text import some_of

_ALSO_CLASS_NAMES = ("train", "valid", "dev")  # These may be classes, beside "bus", "invalid" and "prod".


def find_splits_and_classes(folder: Path, images: list[str]) -> list[tuple[str, str]]:
    """Return each image's split and class, as its folders say. The class is empty for an image in no class folder."""
    paths = [name.split("/")[:-1] for name in images]
    if split_folders := _split_folders(folder, paths):
        splits = [split_folders[parts[0]] if parts else "" for parts in paths]
        # An archive often unpacks to a folder of its own name, as in train/train/cat.
        paths = [parts[2:] if parts[1:2] == parts[:1] else parts[1:] for parts in paths]
    else:
        splits = [(split_named(parts[1]) or "") if len(parts) > 1 else "" for parts in paths]
        if len(set(splits) - {""}) < 2:  # The class folders do not hold split folders either.
            splits = ["train"] * len(paths)
        elif unclear := [name for name, split in zip(images, splits, strict=True) if not split]:
            raise ValueError(f"The classes in {folder} have split folders, but {some_of(unclear)} lie in none.")
    classes = [normalize_unicode(parts[0]).strip() if parts else "" for parts in paths]
    return list(zip(splits, classes, strict=True))


def class_folders_disagree(folder: Path, labels: dict[str, object]) -> bool:
    """Whether the images lie in class folders that contradict `labels`, which gives each image's label."""
    try:
        classes = [name for _, name in find_splits_and_classes(folder, list(labels))]
    except ValueError:  # The folders are not class folders.
        return False
    pairs = set(zip(classes, labels.values(), strict=True))
    is_one_to_one = len(pairs) == len(set(classes)) == len(set(labels.values()))
    return all(classes) and len(set(classes)) > 1 and not is_one_to_one


def check_no_empty_split(folder: Path, images: list[str]) -> None:
    """Refuse an empty split folder, whose split would otherwise be held out as if it were not given."""
    filled = {name.partition("/")[0] for name in images}
    if any(map(split_named, filled)):
        for entry in folder.iterdir():
            if (entry.is_dir() or entry.is_symlink()) and entry.name not in filled and split_named(entry.name):
                raise FileNotFoundError(f"The split folder {entry} holds no images. Fill it or remove it.")


def _split_folders(folder: Path, paths: list[list[str]]) -> dict[str, str]:
    """Return the split of each top folder, or nothing if the top folders are classes."""
    tops = {parts[0] for parts in paths if parts}
    splits = {top: split for top in tops if (split := split_named(top))}
    # "seg_train" beside "seg_test" are splits, but "steam_train" beside "bullet_train" are not.
    hinted = {top: words.pop() for top in tops if len(words := splits_mentioned(top)) == 1}
    if "train" in hinted.values() and len({*hinted.values()}) > 1:
        splits = hinted | splits
    if len(splits) == len(tops):
        return splits
    is_a_class = len(splits) == 1 and all(
        len(parts) == 1 and parts[0].lower() in _ALSO_CLASS_NAMES for parts in paths if parts and parts[0] in splits
    )
    if splits and not is_a_class:
        raise ValueError(
            f"{folder} has {some_of(sorted(splits))} beside {some_of(sorted(tops - {*splits}))}, so it is unclear "
            "which folders are splits and which are classes. Keep only split folders there, or rename the class."
        )
    return {}
