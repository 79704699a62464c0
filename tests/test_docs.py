"""Every example in the docs runs. `console` blocks, which install, benchmark or need a cluster, do not."""

import re
import shlex
from pathlib import Path

import pytest
from PIL import Image

from capsnets.cli import main
from tests.data.tagged import write_tags
from tests.files import stripes, write_masks, write_voc

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
@pytest.mark.slow
@pytest.mark.network
def test_examples_run(page, registries):
    for index, (image, label) in enumerate(zip(*stripes(30), strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{label}/{index}.png")
    Image.fromarray(image).save("new.jpg")
    write_masks(Path("lesions"), 12)
    write_voc(Path("cells"), 12)
    write_tags(Path("scenes"), 40)
    names = {}
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
        else:
            for command, *arguments in (shlex.split(line, comments=True) for line in code.splitlines() if line):
                assert command == "capsnets"
                is_long = arguments[0] == "train" and not {"--epochs", "--resume"} & {*arguments}
                main(arguments + ["--epochs", "1"] * is_long)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
