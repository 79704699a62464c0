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
from capsnets.data.images.inputs import ImageInput, describe_input, expand_inputs, read_input
from capsnets.data.named import SAMPLE
from capsnets.deploy import weights
from capsnets.explaining import complement, couplings, focus, poses
from capsnets.explaining.sheets import to_picture
from capsnets.explaining.tracing import trace
from capsnets.models import Classifier, ModelSource
from capsnets.ops.checks import check_positive
from capsnets.training.evaluation import open_split
from capsnets.utils.files import first_free, require_empty, write_atomically
from capsnets.utils.html import picture_url, render
from capsnets.utils.modules import device_of

PAGE_FILE, MAX_IMAGES = "index.html", 32


def explain(
    run: str | os.PathLike[str],
    images: ImageInput | Iterable[ImageInput] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    data: Any = None,
    count: int = 4,
    device: str = "auto",
    model: ModelSource | None = None,
) -> Path:
    """Write a page, and its pictures as files beside it. Returns the page's path.

    Args:
        run: a run folder, a weights file, or the name of a shipped model.
        images: as `predict` takes them; by default `count` of the test split.
        out: a new or empty folder; by default `explain` in the run's.
        data: to fit a decoder on, and to count over; by default the run's own.
        count: how many test images, if no `images` are given.
        device: "auto", "cpu", "cuda" or "cuda:1".
        model: your own network, as `load` takes it.
    """
    check_positive("explain", count=count)
    predictor = weights.load(run, device, model=model)
    file = weights.find_weights(run)
    is_shipped = file.parent == weights.SHIPPED_FOLDER
    default_folder = Path("explain") if is_shipped else file.parent / "explain"
    folder = first_free(default_folder) if out is None else Path(out).expanduser()
    require_empty(folder)
    if is_shipped and data is None:
        trained_on = file.stem.partition("-")[2]
        data = SAMPLE if SAMPLE.startswith(trained_on) else trained_on  # the sample needs no download
    split = cache(partial(open_split, run, predictor, data))
    preprocessing = predictor.preprocessing
    inputs = [] if images is None else expand_inputs(images, preprocessing.channels)
    if (asked := len(inputs) or count) > MAX_IMAGES:
        raise ValueError(f"A page explains at most {MAX_IMAGES} images, but got {asked:,}.")
    if inputs:
        image_format = preprocessing.image_format
        pixels = image_format.stack(
            image_format.prepare(read_input(image, preprocessing.channels), describe_input(image)) for image in inputs
        )
        names = [image.name if isinstance(image, Path) else f"image {index}" for index, image in enumerate(inputs)]
    else:
        chosen = split(None).at_most(count)
        pixels = next(chosen.images([torch.arange(len(chosen))]))
        names = chosen.origins()

    network = predictor.model
    batch = preprocessing.normalize(pixels.to(device_of(network)))
    pictures = [to_picture(image / 255) for image in pixels]
    with torch.no_grad():
        maps, routings = trace(network, batch)
        if not maps and not routings and not poses.has_poses(network):
            raise ValueError(f"This {network.problem.model_name} has no capsules to explain.")
        scores = predictor.scores(pixels)
        answers = scores.argmax(1).tolist() if isinstance(network, Classifier) else None
    drawn = poses.draw(predictor, batch, partial(split, "train")) if poses.has_poses(network) else None
    files: dict[str, Image.Image] = {}

    def keep(name: str, picture: Image.Image) -> str:
        files[f"{name}.png"] = picture
        return picture_url(picture, "png")

    page = render(
        "explain.html",
        [__name__],
        model=network.problem.model_name,
        images=[
            (name, None if answers is None else predictor.classes[answers[index]]) for index, name in enumerate(names)
        ],
        pictures=pictures,
        drawn=drawn,
        complement=complement.count(predictor, split(None)) if complement.has_two_paths(network) else None,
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
