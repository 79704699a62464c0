"""Self-contained HTML pages, with their pictures inside them."""

import base64
import io
from typing import Any

import jinja2
from PIL import Image

from capsnets.utils.text import percent, printable


def render(template: str, packages: list[str], **values: Any) -> str:
    """Fill in a template, which may extend `page.html`. All that is filled in stays text.

    Args:
        template: a file in the folder `pages` of one of `packages`.
        packages: are searched in order.
        values: the template's variables.
    """
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name, "pages") for name in (*packages, "capsnets.utils")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(str(value)),
    )
    environment.filters["percent"] = lambda fraction: percent(fraction, decimals=1)
    return environment.get_template(template).render(**values)


def picture_url(picture: Image.Image, kind: str = "jpeg") -> str:
    content = io.BytesIO()
    picture.save(content, kind, quality=85)
    return _data_url(f"image/{kind}", content.getvalue())


def figure_url(figure: Any) -> str:
    """For a Matplotlib figure."""
    from matplotlib import rc_context  # slow to import

    content = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):  # as text, names in any script get the browser's fonts
        figure.savefig(content, format="svg")
    return _data_url("image/svg+xml", content.getvalue())


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
