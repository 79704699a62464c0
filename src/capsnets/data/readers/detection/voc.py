"""Pascal VOC's XML file for one image."""

from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from capsnets.data.images.decoding import read_header
from capsnets.data.readers.detection.boxes import AnnotatedImage, Box, check_stated_size, checked_corners

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc_file(folder: Path, name: str, image: str) -> AnnotatedImage:
    """Read the XML file `name`, which annotates `image`. Both are paths from `folder`."""
    size = read_header(folder / image).size
    boxes = []
    element = root = _parse(folder / name)
    try:
        if root.tag != "annotation":
            raise ValueError(f"<{root.tag}> in place of <annotation>")
        for element in root.findall("size"):
            check_stated_size((element.findtext(side, "").strip() for side in ("height", "width")), size, image)
        for element in root.findall("object"):
            label = _text(element, "name")
            corners = [_text(element, f"bndbox/{corner}") for corner in _CORNERS]
            is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
            boxes.append(Box(label, checked_corners(corners, size), is_difficult))
    except ValueError as error:
        raise ValueError(f"The <{element.tag}> at line {element.get('line')} of {folder / name} has {error}.") from None
    return AnnotatedImage(name, size, boxes)


def _text(element: Element, tag: str) -> str:
    if not (text := element.findtext(tag, "").strip()):
        raise ValueError(f"no <{tag.rpartition('/')[2]}>")
    return text


def _parse(path: Path) -> Element:
    """Parse a file into elements with lower-case tags, each with its line number as the attribute `line`."""
    parser = expat.ParserCreate()
    builder = TreeBuilder()
    parser.StartElementHandler = lambda tag, _: builder.start(tag.lower(), {"line": str(parser.CurrentLineNumber)})
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(path.read_bytes(), True)
    except expat.ExpatError as error:
        raise ValueError(f"Line {error.lineno} of {path} is not valid XML: {expat.ErrorString(error.code)}.") from None
    except (ValueError, LookupError) as error:
        raise ValueError(f"Line 1 of {path} names an encoding that cannot be read. Save it as UTF-8.") from error
    return builder.close()
