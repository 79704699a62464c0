"""The lines with which a run starts: what was found in the data, and what was chosen."""

from capsnets.training.setup.preparation import Preparation
from capsnets.training.storage.folder import SKIPPED_FILE
from capsnets.utils.modules import count_parameters
from capsnets.utils.text import printable, some_of


def overview(prepared: Preparation) -> str:
    config, source, splits, predictor, _, notes, *_ = prepared
    channels, height, width = splits.train.image_shape
    counts = splits.train.class_counts(len(splits.classes)).tolist()
    unit = f", with their {splits.train.annotations.unit}" if splits.train.annotations else ""
    color = {1: "grey", 3: "colour"}.get(channels, f"with {channels} channels")
    sizes = some_of((f"{name} ({count:,})" for name, count in zip(splits.classes, counts, strict=True)), 12)
    samples = "patches" if splits.image_format.tiled else "images"
    fold = f", fold {config.fold} of {config.folds}" if config.fold else ""
    lines = [
        f"{source.name}{fold}: {len(splits.classes)} classes, {height}x{width} {color}; "
        f"{len(splits.train):,} {samples} to train, {len(splits.validation or ()):,} to validate, "
        f"{len(splits.test or ()):,} to test",
        f"classes{unit}: {sizes}",
    ]
    if config.fold and config.fold > 1:  # the first has said the rest
        return printable(lines[0])
    if splits.validation is None or not config.holdout:
        lines.append("No validation split chooses the epoch, so the last one is kept.")
    held_out = [split for split in ("validation", "test") if split not in source.splits and getattr(splits, split)]
    if config.fold and config.holdout:
        lines.append(f"Each fold holds out {config.holdout:.0%} of its training part for validation.")
    elif held_out and not config.fold:
        pool = "the training images" if unit else "each training class"
        lines.append(f"Holding out {config.holdout:.0%} of {pool} for {' and '.join(held_out)}.")
    if skipped := source.bad.skipped:
        lines.append(f"Skipped {len(skipped):,} bad files, which {SKIPPED_FILE} lists: {some_of(sorted(skipped), 5)}.")
    lines += [
        *notes,
        f"{config.model}, for {predictor.task.name}: {count_parameters(predictor.model):,} parameters; "
        f"{config.recipe} recipe, batch {config.batch_size}, {'with' if config.flip else 'no'} flips",
    ]
    return "\n".join(map(printable, lines))
