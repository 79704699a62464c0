import csv
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch

import capsnets
from capsnets.cli import main
from capsnets.data.named import find_named
from capsnets.studies import cells, tables
from capsnets.studies.costs import peak_megabytes
from capsnets.studies.presets import all_presets
from capsnets.tasks import get_task
from capsnets.training.setup.recipes import apply_recipe
from capsnets.utils.modules import count_parameters
from tests.files import stripes, write_idx

TINY = "pt_small:{channels: [8], widths: [[4, 4]], class_dim: 4}"


def read_rows(folder):
    return list(csv.DictReader(Path(folder, "results.csv").read_text("utf-8-sig").splitlines()))


@pytest.mark.slow
def test_a_comparison_states_its_cost_resumes_and_gives_mean_and_spread(stripes_folder, monkeypatch, capsys):
    command = ["study", "compare", "--data", str(stripes_folder), "--models", TINY, "resnet110:{depth: 8}"]
    main([*command, "--dry-run"])
    assert "4 cells, of which 4 are still to run: about 0:00:" in capsys.readouterr().err
    assert not Path("studies").exists()
    main([*command, "--seeds", "1"])

    train, seeds = cells.train, []
    monkeypatch.setattr(cells, "train", lambda **settings: seeds.append(settings["seed"]) or train(**settings))
    main(command)
    assert seeds == [1, 1]
    rows = [row for row in read_rows("studies/compare") if row["model"] == TINY]
    scores = [100 * float(row["test accuracy"]) for row in rows]
    expected = f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}"
    for text in (
        capsys.readouterr().out,
        *(Path(f"studies/compare/results.{kind}").read_text() for kind in ("md", "html")),
    ):
        assert expected in text
    total = capsnets.summary("pt_small", 3, 1, (12, 16), channels=[8], widths=[[4, 4]], class_dim=4).total
    assert (int(rows[0]["parameters"]), int(rows[0]["MACs"])) == (total.parameters, total.paper_macs)
    main([*command, "--seeds", "1", "--epochs", "1"])
    assert seeds == [1, 1, 0, 0]


@pytest.mark.slow
def test_the_ablation_has_twelve_variants_in_two_sizes(stripes_folder):
    (table,) = capsnets.study("ablation", data=stripes_folder, seeds=1, max_images=8, progress=False)
    sizes = {tuple(row[:3]): int(row[3].replace(",", "")) for row in table.rows}
    assert len(sizes) == 12
    assert sizes["predict", "generated", "relu"] > 3 * sizes["tune", "generated", "relu"]


def test_the_affine_grid_shows_what_turning_does_to_stripes(stripes_folder, run):
    """Level stripes that are turned far enough are upright ones."""
    (table,) = capsnets.study("affine", run=run, progress=False)
    assert table.heat[0][0] == run.metrics["test"]["accuracy"]
    assert table.heat[0][4] < 0.8
    (table,) = capsnets.study("affine", data=stripes_folder, models=TINY, progress=False)
    assert np.shape(table.heat) == (5, 5)
    configs = [path.read_text() for path in Path("studies/affine/cells").glob("*/config.yaml")]
    assert sum("\nrotate: 60.0\n" in text and "\nshift: 2\n" in text for text in configs) == 1


def test_peak_memory_counts_what_is_alive_at_once():
    class Doubling(torch.nn.Linear):
        def forward(self, images):
            for _ in range(20):  # none of these is kept
                images = images * 2
            return images.sum() * self.bias

    assert peak_megabytes(capsnets.create_model(lambda problem: Doubling(1, 1), 1, 1, 500), 4) == 3 * 4


def test_memory_grows_with_the_batch():
    (table,) = capsnets.study("memory", models="resnet110:{depth: 8}", batch_sizes=[8, 16], progress=False)
    small, large = (float(row["peak MB"]) for row in read_rows("studies/memory"))
    assert 1.8 * small < large < 2 * small
    assert table.header == ["model", "batch 8", "batch 16"]


def test_names_stay_text():
    name = "=<b>a|b_c"
    tables.write_tables(Path(), "", "short", [{"model": name}], [tables.Table("", ["model"], [[name]])])
    assert read_rows(".") == [{"model": f"'{name}"}]
    assert r"| =\<b\>a\|b_c |" in Path("results.md").read_text()
    assert "<b>" not in Path("results.html").read_text()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("memory", {"seeds": 2}, "has no setting seeds"),
        ("compare", {"models": ["unet", "pt_small"]}, "one task"),
        ("compare", {"models": "pt_small:8"}, "Write it as"),
        ("affine", {"models": "yolo"}, "takes classifiers"),
        ("compare", {"table": "pt-2"}, "belongs to the affine study"),
        ("compare", {"table": "pt-6"}, "Give its folder as the data"),
        ("memory", {"out": ".."}, "exists already"),
    ],
)
def test_mistakes_are_explained(name, settings, message):
    with pytest.raises((ValueError, FileExistsError), match=message):
        capsnets.study(name, **settings)


def test_a_cell_that_diverges_is_shown_and_changed_data_is_run_anew(monkeypatch):
    def diverging(**settings):
        if settings["seed"]:
            raise FloatingPointError
        return train(**settings)

    train = cells.train
    monkeypatch.setattr(cells, "train", diverging)
    for count in (30, 60):
        write_idx(Path("data"), "train", *stripes(count))
        (table,) = capsnets.study("compare", data="data", models=TINY, progress=False)
        assert table.rows[0][1].endswith(", 1 diverged")
    assert len(list(Path("studies/compare/cells").glob("*.json"))) == 4
    with pytest.raises(FileExistsError):
        capsnets.study("memory", out="studies/compare")


# Classes, channels and side. The tables whose data the user gives have the models' defaults.
PROBLEMS = {"cifar10": (10, 3, 32), "cifar100": (100, 3, 32), "fashion-mnist": (10, 1, 28), None: (None, 3, None)}
# Rows whose printed size the network here does not have, with the millions that they have here.
OTHER_SIZES = {("mixcaps-2", "ar_capsnet"): 3.52, ("pt-6", "unet"): 28.95}


@pytest.mark.parametrize("table", all_presets())
def test_a_tables_preset_builds_its_rows_at_their_printed_sizes(table):
    preset, sizes, expected = all_presets()[table], {}, {}
    for text, printed in preset.rows.items():
        given = cells.read_model(text) | {"recipe": "paper"}
        task = get_task(capsnets.models.model_info(given["model"]).task)
        config = apply_recipe(task, given, preset.data and find_named(preset.data))
        with torch.device("meta"):
            model = capsnets.create_model(config.model, *PROBLEMS[preset.data], **config.options)
        assert config.holdout == (0 if preset.data else 0.1)
        if printed is not None:
            sizes[text] = count_parameters(model) / 1e6
            expected[text] = OTHER_SIZES.get((table, config.model), printed)
    assert sizes == pytest.approx(expected, rel=0.015)


def test_a_table_gives_the_models_and_the_protocol(stripes_folder, monkeypatch):
    asked = []
    monkeypatch.setattr(cells, "estimate_seconds", lambda runs: asked.extend(runs) or 0)
    capsnets.study("compare", table="mixcaps-4", data=stripes_folder, seeds=1, dry_run=True, progress=False)
    assert [(run["recipe"], run["options"].get("iterations")) for run in asked] == [
        ("paper", passes) for passes in (1, 2, 4, None, None)
    ]
