"""The docs' own router, model, task and data format each enter a copy of the library as one file and one line."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import capsnets

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A word in the names of the tests that each addition must bring, and the fewest of them.
GENERATED = {"Picky": 30, "my_capsnet": 25, "grading": 4, "tensors": 3}


def additions():
    """Each whole file in the docs, with the line that follows it."""
    for page in ("routing.md", "extending.md"):
        for language, text in BLOCK.findall((ROOT / "docs" / page).read_text("utf-8")):
            if language == "python" and text.startswith('"""'):
                source = text
            elif language == "text" and text.startswith("from capsnets"):
                yield source, text


@pytest.mark.slow
def test_their_generated_tests_pass(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(capsnets.__path__[0], tmp_path / "src/capsnets", ignore=ignored)
    for name in ("tests", "benchmarks", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=ignored)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    for source, line in additions():
        _, module, _, name, *_ = line.split()
        path = tmp_path / "src" / module.replace(".", "/")
        file = (path / name if path.is_dir() else path).with_suffix(".py")
        file.write_text(source, "utf-8")
        with file.with_name("__init__.py").open("a", encoding="utf-8") as exports:
            exports.write(line)

    command = [sys.executable, "-m", "pytest", "-q", "--junitxml=result.xml", "-k", " or ".join(GENERATED)]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-5000:]
    names = [case.get("name") for case in ElementTree.parse(tmp_path / "result.xml").iter("testcase")]
    for word, fewest in GENERATED.items():
        assert sum(word in name for name in names) >= fewest, word
