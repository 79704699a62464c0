"""Pictures of what a trained model's capsules do."""

import io
import os
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from capsnets.data.files.listing import OUTPUT_MARK
from capsnets.data.images.inputs import ImageInput, expand_inputs, name_of, read_input
from capsnets.data.named import SAMPLE
from capsnets.deploy import weights
from capsnets.explaining import complement, couplings, focus, poses
from capsnets.explaining.sheets import to_picture
from capsnets.explaining.tracing import trace
from capsnets.models import Classifier
from capsnets.ops.checks import check_positive
from capsnets.training.evaluation import open_split
from capsnets.utils.files import first_free, require_empty, write_atomically
from capsnets.utils.html import picture_url, render

PAGE_FILE, MAX_IMAGES = "index.html", 32


def explain(
    run: str | os.PathLike[str],
    images: ImageInput | Iterable[ImageInput] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    data: Any = None,
    count: int = 4,
    device: str = "auto",
) -> Path:
    """Write a page, and its pictures as files beside it. Returns the page's path.

    Args:
        images: as `predict` takes them; by default `count` of the test split.
        out: a new or empty folder; by default `explain` in the run's.
        data: to fit a decoder on, and to count over; by default the run's own.
    """
    check_positive("explain", count=count)
    predictor, file = weights.load(run, device), weights.find_weights(run)
    is_shipped = file.parent == weights.SHIPPED_FOLDER
    folder = (
        first_free(Path("explain") if is_shipped else file.parent / "explain")
        if out is None
        else Path(out).expanduser()
    )
    require_empty(folder)
    split = cache(partial(open_split, run, predictor, SAMPLE if is_shipped and data is None else data))
    own = predictor.preprocessing
    inputs = [] if images is None else expand_inputs(images, own.channels)
    if (asked := len(inputs) or count) > MAX_IMAGES:
        raise ValueError(f"A page explains at most {MAX_IMAGES} images, but got {asked:,}.")
    if inputs:
        prepare = own.image_format.prepare
        pixels = own.image_format.stack(prepare(read_input(one, own.channels), name_of(one)) for one in inputs)
        names = [one.name if isinstance(one, Path) else f"image {index}" for index, one in enumerate(inputs)]
    else:
        chosen = split(None).at_most(count)
        pixels, names = next(chosen.images([torch.arange(len(chosen))])), chosen.origins()

    model, files = predictor.model, dict[str, Image.Image]()
    batch = own.normalize(pixels.to(next(model.parameters()).device))
    pictures = [to_picture(image / 255) for image in pixels]
    with torch.no_grad():
        maps, routings = trace(model, batch)
        if not maps and not poses.has_poses(model):
            raise ValueError(f"This {model.problem.model_name} has no capsules to explain.")
        scores = predictor.scores(pixels)
        answers = scores.argmax(1).tolist() if isinstance(model, Classifier) else None
    drawn = poses.draw(predictor, batch, partial(split, "train")) if poses.has_poses(model) else None

    def keep(name: str, picture: Image.Image) -> str:
        files[f"{name}.png"] = picture
        return picture_url(picture, "png")

    page = render(
        "explain.html",
        [__name__],
        model=model.problem.model_name,
        images=[(name, answers and predictor.classes[answers[index]]) for index, name in enumerate(names)],
        pictures=pictures,
        drawn=drawn,
        complement=complement.count(predictor, split(None)) if complement.has_two_paths(model) else None,
        keep=keep,
        focus=focus.draw(maps, pictures),
        couplings=couplings.draw(routings, pictures, predictor.classes, scores),
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTPUT_MARK).touch()
    for name, picture in files.items():
        picture.save(content := io.BytesIO(), "png")
        write_atomically(folder / name, content.getvalue())
    write_atomically(folder / PAGE_FILE, page.encode())
    return folder / PAGE_FILE
