import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import capsnets
from capsnets.cli import main
from capsnets.training.setup.config_file import read_settings
from tests.files import stripes, write_parquet


def test_train_shows_its_progress_and_takes_flags_over_a_config(run, capsys):
    flags = "--epochs 2 --out 1e3 --learning-rate 1e-2 --batch_size 32 --flip --image-size [8,10] --options.class_dim 2"
    main(["train", "--config", str(run.folder / "config.yaml"), *flags.split()])
    output, progress = capsys.readouterr()
    assert re.search(r"epoch 1/2 .* validation \d+\.\d+% .* \d:\d\d:\d\d left", progress)
    assert f"Test accuracy {json.loads(Path('1e3/metrics.json').read_text())['test']['accuracy']:.2%}" in output
    changes = {"epochs": 2, "learning_rate": 0.01, "batch_size": 32, "flip": True, "image_size": [8, 10]}
    before = read_settings(run.folder / "config.yaml")
    assert read_settings("1e3/config.yaml") == before | changes | {"options": before["options"] | {"class_dim": 2}}


def test_a_terminal_gets_a_live_bar(tiny, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    capsnets.train(**tiny | {"progress": True})
    assert "━" in capsys.readouterr().err


def test_evaluate(run, capsys):
    main(["evaluate", str(run.folder), "--json"])
    assert json.loads(capsys.readouterr().out) == run.metrics["test"]
    main(["evaluate", str(run.folder), "--split", "validation"])
    assert re.search(
        r"Accuracy 100.00% \(95% interval 79.61% to 100.00%\).* on 15 images.*\n2( +100.00%){5} +5\n",
        capsys.readouterr().out,
        re.DOTALL,
    )


def test_predict_prints_json_lines(run, capsys):
    names = ["null", "[a] 1.png", "2.png"]
    for name, image in zip(names, stripes(3)[0], strict=True):
        Image.fromarray(image).save(name, "PNG")
    main(["predict", str(run.folder), *names, "--json"])
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["path"], line["label"]) for line in lines] == list(zip(names, "012", strict=True))
    assert all(1 / 3 < line["score"] <= 1 for line in lines)


def test_class_names_stay_text(tiny, capsys):
    images, labels = stripes(30)
    write_parquet(Path("odd.parquet"), images, labels, hub_names=["[bold]a", "b\x1b[2J", ":smile:"])
    main(["evaluate", str(capsnets.train(**tiny | {"data": "odd.parquet", "epochs": 1}).folder)])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[-3:]] == [
        "[bold]a",
        r"b\x1b[2J",
        ":smile:",
    ]


def test_models_and_summary(capsys):
    main(["models"])
    rows = capsys.readouterr().out.splitlines()[1:]
    assert [row.split()[0] for row in rows] == capsnets.list_models()
    assert re.search(r"^pt_resnet110 .* depth, .* 1,121,196$", "\n".join(rows), re.MULTILINE)
    main(["summary", "pt_small", "--in-channels", "1", "--image-size", "28", "--options", "{logits: lengths}"])
    assert re.search(r"\ntotal +pt_small +8x10 +518,164 +8,641,792 ", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --model pt_smal", "no model named 'pt_smal'. Did you mean pt_small?"),
        ("train --data nowhere", "'nowhere' is neither an existing path nor a named data set"),
        ("train --epochs many", "epochs"),
        ("train --epochs -1", "epochs must be a whole number of at least 1, but got -1"),
        ("train --flavour red", "--flavour"),
        ("train --config missing.yaml", "missing.yaml is not a file"),
        ("evaluate nowhere", "nowhere does not exist"),
        ("predict nowhere", "paths"),
        ("models --task poetry", "'segmentation' for task, but got 'poetry'"),
        ("summary pt_densenet100 --image-size 2", "4x4 would work"),
        ("summary pt_small --options.batch_size 3", "has no option"),
        ("", "train"),
    ],
)
def test_bad_input_gets_one_line_and_a_failing_status(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    output, error = capsys.readouterr()
    assert stop.value.code in (1, 2)
    assert (output, error.count("\n")) == ("", 1)
    assert message in error


def test_running_out_of_memory_is_explained(capsys):
    with pytest.raises(SystemExit):
        main(["summary", "pt_small", "--image-size", "10000000"])
    assert "Out of memory. Use a smaller --batch-size or --image-size" in capsys.readouterr().err


def test_help_does_not_import_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "capsnets", "train", "--help"], capture_output=True, text=True
    )
    assert (result.returncode, "--epochs" in result.stdout, "torch" in result.stderr) == (0, True, False)
