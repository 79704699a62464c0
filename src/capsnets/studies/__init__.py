"""The papers' experiments. Each is a set of cells, which are kept as they finish, and tables of them."""

import os
from collections.abc import Sequence
from pathlib import Path

from capsnets.ops.checks import check_choice, check_positive
from capsnets.studies import ablation, affine, compare, memory
from capsnets.studies.cells import StudyArguments, run_cells
from capsnets.studies.presets import find_preset
from capsnets.studies.tables import Table, write_tables

_STUDIES = {"ablation": ablation, "affine": affine, "compare": compare, "memory": memory}
_ONLY_FOR_COMPARE = ("folds", "group_column")


def study(
    name: str,
    *,
    out: str | os.PathLike[str] | None = None,
    protocol: str = "short",
    table: str | None = None,
    data: str | os.PathLike[str] | Sequence[str] | None = None,
    models: str | Sequence[str] | None = None,
    seeds: int | None = None,
    epochs: int | None = None,
    max_images: int | None = None,
    run: str | os.PathLike[str] | None = None,
    batch_sizes: Sequence[int] | None = None,
    folds: int | None = None,
    group_column: str | None = None,
    device: str = "auto",
    dry_run: bool = False,
    progress: bool = True,
) -> list[Table]:
    """Run "ablation", "affine", "compare" or "memory", and write its `results` files into `out`.

    Cells that `out` holds already are not run again. What is left unset comes from the `protocol`, "short" or "paper".

    Args:
        name: of the study.
        out: by default `studies/NAME`, or with `run` `studies/NAME-RUN`.
        table: one of the papers' tables, such as "mixcaps-2". It gives the models and the data, in the paper protocol.
        models: names or import paths, each perhaps with options, as in `"resnet110:{depth: 20}"`.
        data: a data set's name or path; for "ablation", several.
        seeds: how many, from 0.
        epochs: for every run.
        max_images: train on at most this many.
        batch_sizes: for "memory"; or one for "compare".
        folds: for "compare", cross-validate each model. Like `group_column`, it is as `train` takes it.
        device: "auto", "cpu", "cuda" or "cuda:1".
        progress: say on standard error which cell is running.
        run: for "affine", a trained classifier to test in place of training any. If it is your own network,
            `models` names its builder.
        dry_run: only state the cost, and return no tables.
    """
    check_choice("study", "name", name, _STUDIES)
    check_choice("study", "protocol", protocol, ("short", "paper"))
    if table is not None and run is not None:
        raise ValueError("A table trains its own models, so it takes no run.")
    counts = {"seeds": seeds, "epochs": epochs, "max_images": max_images}
    check_positive("study", **{key: count for key, count in counts.items() if count is not None})
    data_sets = [os.fspath(data)] if isinstance(data, str | os.PathLike) else data
    model_names = [models] if isinstance(models, str) else models
    if table is not None:
        preset = find_preset(name, table)
        protocol = "paper"
        model_names = model_names or list(preset.rows)
        if data_sets is None and preset.data is not None:
            data_sets = [preset.data]
        if data_sets is None and "data" not in _STUDIES[name].REFUSED_ARGUMENTS:
            raise ValueError(f"The data set of the table {table} cannot be downloaded. Give its folder as the data.")
    run_path = os.fspath(run) if run else None
    arguments = StudyArguments(
        protocol, data_sets, model_names, seeds, epochs, max_images, run_path, batch_sizes, device, folds, group_column
    )
    module = _STUDIES[name]
    folder = folder_of(name, out, run)
    for setting in module.REFUSED_ARGUMENTS + (() if module is compare else _ONLY_FOR_COMPARE):
        if getattr(arguments, setting) is not None:
            raise ValueError(f"The {name} study has no setting {setting}.")
    rows = run_cells(f"{name} of a run" if run else name, module.cells(arguments), folder, device, dry_run, progress)
    if dry_run:
        return []
    tables: list[Table] = module.tables(rows)
    if module is compare:
        tables += compare.paired_tables(rows, folder, device)
    write_tables(folder, str(module.__doc__), protocol, rows, tables)
    return tables


def folder_of(name: str, out: str | os.PathLike[str] | None, run: str | os.PathLike[str] | None) -> Path:
    if out is not None:
        return Path(out).expanduser()
    return Path("studies", f"{name}-{Path(run).resolve().stem}" if run else name)
