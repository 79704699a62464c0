"""COCO's polygons and run-length codes, drawn as masks."""

from pathlib import Path
from typing import Any

import numpy as np

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.images.stores import ImageFiles
from capsnets.data.layouts.pairing import by_split
from capsnets.data.readers.detection.box_records import AnnotatedImages
from capsnets.data.readers.detection.boxes import AnnotatedImage
from capsnets.data.readers.segmentation.mask_values import IGNORE, Encoding
from capsnets.data.readers.segmentation.masks import Masks, MaskSummary
from capsnets.data.records import Records


def draw_coco_masks(folder: Path, annotated: AnnotatedImages, bad: BadFiles) -> tuple[dict[str, Records], list[str]]:
    """Return the splits, whose classes are the background and then the categories, and a note."""
    classes = tuple(dict.fromkeys(["background", *(annotated.classes or ())]))
    if len(classes) > IGNORE:
        raise ValueError(f"{folder} has {len(classes) - 1:,} categories, but masks take at most {IGNORE - 1}.")
    note = "The masks are drawn from COCO's outlines, the smallest objects on top. Crowds are ignored."
    encoding = Encoding(classes, (None,) * len(classes), {value: value for value in range(IGNORE + 1)}, note)
    summaries = {}
    for image in annotated.splits:
        with bad.guard(image):
            summaries[image] = MaskSummary.of(_draw(annotated.images[image], classes))

    def records(images: list[str]) -> Records:
        split_summaries = [summaries[image] for image in images]
        masks = Masks(images, lambda row: _draw(annotated.images[images[row]], classes), split_summaries, encoding)
        return Records.annotated(ImageFiles(folder, images), masks)

    splits = by_split({image: annotated.splits[image] for image in summaries})
    return {split: records(images) for split, images in splits.items()}, [note]


def _draw(image: AnnotatedImage, classes: tuple[str, ...]) -> np.ndarray:
    """Draw an image's objects as uint8 `[H, W]`, the smallest on top."""
    from pycocotools import mask as coco

    mask = np.zeros(image.size, np.uint8)
    codes = [_encode(box.outline, image) for box in image.boxes]
    for box, code in sorted(zip(image.boxes, codes, strict=True), key=lambda pair: -int(coco.area(pair[1]))):
        mask[coco.decode(code) > 0] = IGNORE if box.crowd else classes.index(box.name)
    return mask


def _encode(outline: Any, image: AnnotatedImage) -> Any:
    """Return an outline as a run-length code. It is checked first, since pycocotools trusts its input."""
    from pycocotools import mask as coco

    height, width = image.size
    if isinstance(outline, dict) and outline.get("size") == [height, width]:
        counts: Any = outline.get("counts")
        if isinstance(counts, str):
            return outline
        are_runs = isinstance(counts, list) and all(isinstance(run, int) and run >= 0 for run in counts)
        if are_runs and sum(counts) == height * width:
            return coco.frPyObjects(outline, height, width)
    are_polygons = isinstance(outline, list) and all(_is_polygon(points, 2 * max(image.size)) for points in outline)
    if are_polygons and (polygons := [points for points in outline if len(points) >= 6]):
        return coco.merge(coco.frPyObjects(polygons, height, width))
    raise ValueError(
        f"An object in {image.file} has no `segmentation`, or one that is no polygon or run-length code of its "
        "image. Boxes alone train a detector."
    )


def _is_polygon(points: Any, limit: int) -> bool:
    return isinstance(points, list) and all(isinstance(value, int | float) and abs(value) <= limit for value in points)
