import csv
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch

import capsnets
from capsnets.cli import main
from capsnets.studies import cells, tables
from capsnets.studies.costs import peak_megabytes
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
