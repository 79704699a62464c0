"""Pictures of what a trained model looks at, and of what its capsules do."""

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
from capsnets.data.source import IN_PYTHON
from capsnets.deploy import weights
from capsnets.explaining import complement, couplings, focus, poses
from capsnets.explaining.saliency import Explainer
from capsnets.explaining.sheets import to_picture
from capsnets.explaining.tracing import trace
from capsnets.models import Classifier, ModelSource
from capsnets.ops.checks import check_positive
from capsnets.training.evaluation import open_split
from capsnets.training.storage.folder import read_config
from capsnets.utils.files import first_free, require_empty, write_atomically
from capsnets.utils.html import picture_url, render
from capsnets.utils.modules import device_of

PAGE_FILE, MAX_IMAGES = "index.html", 32


def explain(
    run: str | os.PathLike[str],
    images: ImageInput | Iterable[ImageInput] | None = None,
    *,
    label: str | None = None,
    method: str = "auto",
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
        label: the class whose pixels are shown, as `saliency` takes it, like `method`.
        out: a new or empty folder; by default `explain` in the run's.
        data: to fit a decoder on, and to count over; by default the run's own.
        count: how many test images, if no `images` are given.
        device: "auto", "cpu", "cuda" or "cuda:1".
        model: your own network, as `load` takes it.
    """
    check_positive("explain", count=count)
    predictor = weights.load(run, device, model=model)
    file = weights.find_weights(run)
    wants_saliency = predictor.task.class_activation is not None or label is not None or method != "auto"
    explainer = Explainer(predictor, label, method) if wants_saliency else None
    is_shipped = file.parent == weights.SHIPPED_FOLDER
    default_folder = Path("explain") if is_shipped else file.parent / "explain"
    folder = first_free(default_folder) if out is None else Path(out).expanduser()
    require_empty(folder)
    if is_shipped and data is None:
        trained_on = file.stem.partition("-")[2]
        data = SAMPLE if SAMPLE.startswith(trained_on) else trained_on  # the sample needs no download
    stored_data = read_config(file.parent).get("data")
    has_data = data is not None or (isinstance(stored_data, str) and stored_data != IN_PYTHON)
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
        inputs = [chosen.originals[row] for row in chosen.rows.tolist()]

    network = predictor.model
    batch = preprocessing.normalize(pixels.to(device_of(network)))
    pictures = [to_picture(image / 255) for image in pixels]
    with torch.no_grad():
        maps, routings = trace(network, batch)
        has_poses = poses.has_poses(network)
        if not (explainer or maps or routings or has_poses):
            raise ValueError(f"This {network.problem.model_name} has no capsules to explain.")
        scores = predictor.scores(pixels)
    has_one_label = isinstance(network, Classifier) and predictor.task.class_activation != "sigmoid"
    answers = scores.argmax(1).tolist() if has_one_label else None
    draws_poses = has_poses and (has_data or not poses.needs_decoder(predictor))
    drawn = poses.draw(predictor, batch, partial(split, "train")) if draws_poses else None
    has_complement = has_data and has_one_label and complement.has_two_paths(network)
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
        complement=complement.count(predictor, split(None)) if has_complement else None,
        saliency=list(map(explainer.draw, inputs)) if explainer else None,
        method=explainer and explainer.method,
        is_classifier=isinstance(network, Classifier),
        has_capsules=bool(maps or has_poses),
        lacks_data=has_poses and not draws_poses,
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
