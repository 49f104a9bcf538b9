"""Render self-contained HTML pages, with their images embedded."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from drive_il.report.figures import encode_png

Plots = dict[Any, Callable[[], Figure]]  # by the key that a template looks up in `images`


def render_template(template: Path, **values: Any) -> str:
    """Render `template` with autoescaping. It may use this package's layout and macros."""
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return templates.get_template(template.name).render(values)


def encode_plots(plots: Plots) -> dict[Any, str]:
    """Draw each plot, and return its data URI under the same key."""
    return {key: to_data_uri(encode_png(plot()), "png") for key, plot in plots.items()}


def to_data_uri(image: bytes, subtype: str) -> str:
    """Return a base64 URI of the media type image/`subtype`."""
    return f"data:image/{subtype};base64,{base64.b64encode(image).decode()}"
