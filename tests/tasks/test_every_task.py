"""What users ask of any task, checked for every registered one on the sample data of its reader."""

import csv
import json
from pathlib import Path

import pytest

import capsnets
from capsnets.cli import main
from capsnets.settings import SETTINGS, declaration_of
from capsnets.tasks import get_task, list_tasks, register_task
from tests.data.tagged import write_tags
from tests.files import stripes, write_class_folders, write_masks, write_voc
from tests.forms import SMALL

SAMPLE_DATA = {
    "labels": lambda folder: write_class_folders(folder, *stripes(60)),
    "tags": lambda folder: write_tags(folder, 40),
    "masks": lambda folder: write_masks(folder, 12),
    "boxes": lambda folder: write_voc(folder, 12),
}


@pytest.fixture(scope="module", params=list_tasks())
def trained(request, tmp_path_factory):
    task, folder = get_task(request.param), tmp_path_factory.mktemp(request.param)
    SAMPLE_DATA[task.reader.targets](folder / "data")
    model = task.default_model or capsnets.list_models(task.model_task)[0]
    settings = {"task": task.name, "model": model, "options": SMALL[model], "epochs": 2, "progress": False}
    return capsnets.train(data=folder / "data", out=folder / "run", **settings)


def test_its_metrics_are_stored_shown_and_repeated(trained, capsys):
    task, metrics = trained.predictor.task, trained.metrics["test"]
    assert all(metrics[key] is None or 0 <= metrics[key] <= 1 for key in task.metrics)
    assert capsnets.evaluate(trained.folder) == metrics
    main(["evaluate", str(trained.folder)])
    assert f"{metrics[next(iter(task.metrics))]:.2%}" in capsys.readouterr().out
    page = (trained.folder / "report.html").read_text("utf-8")
    assert all(title in page for title in task.metrics.values())


def test_its_config_repeats_the_run(trained):
    again = capsnets.train(config=trained.folder / "config.yaml", progress=False)
    assert (again.predictor.task, again.metrics) == (trained.predictor.task, trained.metrics)


def test_its_results_are_printed_in_every_form(trained, capsys):
    image = str(min(path for path in Path(trained.config.data).rglob("*") if path.suffix in (".png", ".jpg")))

    def output(*flags):
        main(["predict", str(trained.folder), image, *flags])
        return capsys.readouterr().out

    assert output().startswith(f"{image}\t")
    assert json.loads(output("--json"))["path"] == image
    header, *rows = csv.reader(output("--csv").splitlines())
    assert header[0] == "path"
    assert all(row[0] == image and len(row) == len(header) for row in rows)


@pytest.mark.parametrize("name", list_tasks())
def test_it_names_only_task_specific_settings_and_cannot_be_registered_twice(name):
    task = get_task(name)
    assert all(declaration_of(SETTINGS[setting]).task_specific for setting in task.settings)
    with pytest.raises(ValueError, match="registered already"):
        register_task(type(task))
