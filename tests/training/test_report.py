import base64
import csv
import io
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

import capsnets
from capsnets.cli import main
from tests.files import stripes, write_class_folders

NAMES = ("<img src=x onerror=alert(1)>", '=HYPERLINK("x","y")', "{{ 7 * 7 }} & é")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.sources, self.tables, self.text = [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")

    def handle_data(self, data):
        self.text.append(data)
        if self.lasttag in ("td", "th", "span"):
            self.tables[-1][-1][-1] += data.strip()


def test_the_page_stands_alone_shows_the_mistakes_and_keeps_names_as_text(tiny, capsys):
    write_class_folders(Path("photos/train"), *stripes(150), names=NAMES)
    images, labels = stripes(9, seed=1)
    labels[4] = 0
    write_class_folders(Path("photos/test"), images, labels, names=NAMES)
    run = capsnets.train(**tiny | {"data": "photos", "epochs": 10})

    page = Page(run.folder / "report.html")
    roc, mistake, curves = page.sources
    assert curves.startswith("data:image/svg+xml;base64,")
    figure = ElementTree.fromstring(base64.b64decode(roc.removeprefix("data:image/svg+xml;base64,")))
    assert any(text.startswith(f"{NAMES[1]} (AUC ") for text in figure.itertext())
    assert np.array_equal(
        Image.open(io.BytesIO(base64.b64decode(mistake.removeprefix("data:image/png;base64,")))).convert("L"), images[4]
    )
    assert f"test/{NAMES[0]}/004.png" in page.text
    _, classes, matrix, _ = page.tables
    assert [[name, *cells] for name, _, _, _, *cells in classes[1:]] == [
        [NAMES[0], "100.0%", "75.0%", "4"],
        [NAMES[1], "66.7%", "100.0%", "2"],
        [NAMES[2], "100.0%", "100.0%", "3"],
    ]
    assert matrix == [["", *NAMES], [NAMES[0], "3", "1", ""], [NAMES[1], "", "2", ""], [NAMES[2], "", "", "3"]]

    rows = list(csv.DictReader((run.folder / "test_predictions.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["label"], row["predicted"]) for row in rows if row["image"].endswith("004.png")] == [
        (NAMES[0], f"'{NAMES[1]}")
    ]
    main(["predict", str(run.folder), f"photos/test/{NAMES[1]}", "--csv"])
    assert [row["label"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == [f"'{NAMES[1]}"] * 2


def test_many_classes_get_a_list_of_confusions(tiny):
    run = capsnets.train(**tiny | {"data": (stripes(200)[0], np.arange(200) % 40), "epochs": 1})
    confusions = Page(run.folder / "report.html").tables[2]
    assert (confusions[0], len(confusions)) == (["Label", "Predicted", "Images"], 21)
