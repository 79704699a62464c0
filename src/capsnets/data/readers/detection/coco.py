"""COCO's JSON file for a whole split."""

import json
import re
from itertools import islice
from pathlib import Path
from typing import Any

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.text import read_text
from capsnets.data.images.decoding import read_header
from capsnets.data.layouts.image_finder import ImageFinder, find_coco_image
from capsnets.data.readers.detection.boxes import AnnotatedImage, Box, as_number, check_stated_size, checked_corners

_CLOSING_BRACE = re.compile(r'"(?:[^"\\]|\\.)*"|(})')


def read_coco_file(
    path: Path, finder: ImageFinder, accept_scores: bool, bad: BadFiles
) -> tuple[dict[str, AnnotatedImage], list[str]] | None:
    """Return each image's boxes, and the classes in the order of their ids. `None` for other JSON, and for predictions.

    Args:
        accept_scores: boxes with scores are annotations, as where a model helped to draw them.
    """
    text = read_text(path)
    entries: list[Any] = []

    def remember(entry: Any) -> Any:
        entries.append(entry)
        return entry

    try:
        content = json.loads(text, object_hook=remember)
    except json.JSONDecodeError as error:
        raise ValueError(f"Line {error.lineno} of {path} is not valid JSON: {error.msg}.") from None
    if not isinstance(content, dict) or not {"images", "annotations", "categories"} <= content.keys():
        return None
    entry = content
    names: dict[str, str] = {}
    images: dict[str, tuple[str, AnnotatedImage]] = {}
    skipped = set[str]()
    try:
        for entry in content["categories"]:
            if entry["name"] is None or not str(entry["name"]).strip():
                raise ValueError("an empty name")
            names[_new_id(entry, names)] = str(entry["name"]).strip()
        for entry in content["images"]:
            key = _new_id(entry, images)
            try:
                image = find_coco_image(str(entry["file_name"]), path, finder)
                size = read_header(finder.folder / image).size
                check_stated_size((entry.get("height"), entry.get("width")), size, image)
                images[key] = image, AnnotatedImage(image, size, [])
            except (ValueError, OSError) as error:
                if not bad.skip:
                    raise
                bad.report(ValueError(f"{path} has {error}"), str(entry["file_name"]))
                skipped.add(key)
        for entry in content["annotations"]:
            if "score" in entry and not accept_scores:
                return None
            if str(entry["image_id"]) in skipped:
                continue
            for key, known in (("image_id", images), ("category_id", names)):
                if str(entry[key]) not in known:
                    raise ValueError(f"the {key} {entry[key]!r}, which is not listed")
            if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
                raise ValueError("a bbox that is not four numbers")
            x, y, width, height = map(as_number, entry["bbox"])
            _, annotated = images[str(entry["image_id"])]
            corners = checked_corners((x, y, x + width, y + height), annotated.size)
            is_difficult = entry.get("ignore") in (1, "1")
            is_crowd = entry.get("iscrowd") in (1, "1")
            name = names[str(entry["category_id"])]
            outline = entry.get("segmentation")
            annotated.boxes.append(Box(name, corners, is_difficult, is_crowd, outline))
    except (KeyError, TypeError, ValueError) as error:
        problem = {KeyError: f"no {error}", TypeError: "a part that is not in COCO's form"}.get(type(error), error)
        raise ValueError(
            f"The entry that ends at line {_line_of(entry, entries, text)} of {path} has {problem}."
        ) from None

    by_image: dict[str, AnnotatedImage] = {}
    for image, annotated in images.values():
        if by_image.setdefault(image, annotated) is not annotated:
            raise ValueError(f"{path} lists the image {image} twice. Keep one.")
    return by_image, [names[key] for key in sorted(names, key=lambda key: (len(key), key))]


def _new_id(entry: dict[str, Any], known: dict[str, Any]) -> str:
    if str(entry["id"]) in known:
        raise ValueError(f"the id {entry['id']!r}, which another has too")
    return str(entry["id"])


def _line_of(entry: Any, entries: list[Any], text: str) -> int:
    """Return the line on which `entry` ends. The parser finishes `entries` in the order of their closing braces."""
    index = next((index for index, parsed in enumerate(entries) if parsed is entry), len(entries) - 1)
    braces = (match.start() for match in _CLOSING_BRACE.finditer(text) if match[1])
    return text.count("\n", 0, next(islice(braces, index, None))) + 1
