"""Images with any number of tags."""

import numpy as np
from PIL import Image

TAGS = ("bright", "level", "upright")


def tagged(count, seed=0, size=(12, 16)):
    """Noisy grey images, and bool `[count, 3]`: a bright corner, level stripes and upright ones, in every mix."""
    marks = (np.arange(count)[:, None] >> np.arange(3)) % 2 == 1
    images = np.random.default_rng(seed).integers(0, 50, (count, *size), dtype=np.uint8)
    images[marks[:, 0], :6, :6] += 60
    images[marks[:, 1], ::3] += 70
    images[marks[:, 2], :, ::3] += 70
    return images, marks


def names_of(marks, names=TAGS):
    return [[name for name, mark in zip(names, row, strict=True) if mark] for row in marks]


def write_tags(folder, count):
    """Images and a table of joined tags."""
    images, marks = tagged(count)
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{index:03}.png")
    rows = (f"{index:03}.png,{'|'.join(names)}\n" for index, names in enumerate(names_of(marks)))
    (folder / "tags.csv").write_text("image,tags\n" + "".join(rows))
